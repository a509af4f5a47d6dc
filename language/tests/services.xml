<services url="http://127.0.0.1:1" export-bytes-max="0">
  <function name="post" namespace="ops">
    <summary>Draws a chart</summary>
    <argument name="cycle" access="read" type="text"/>
    <argument name="scale" access="read" type="number" optional="true"/>
    <argument name="chart" access="write" type="any"/>
    <argument name="pages" access="write" type="int"/>
  </function>
  <function name="notify" namespace="ops">
    <summary>Tells the operator</summary>
    <argument name="message" access="read" type="text"/>
  </function>
</services>
