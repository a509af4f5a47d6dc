//! One column of a row group: what its type means, and its cells as numbers or texts.

use dunlin_common::calendar::{Calendar, DAY_SECONDS};
use dunlin_common::table::Cells;
use dunlin_common::{Error, Labels, Result};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::failed;
use super::pages::{Bytes, Pages};
use crate::file::damaged;
use crate::table::{EXACT_END, Field};

/// The Julian day that INT96 gives 1970-01-01.
const EPOCH_JULIAN_DAY: i64 = 2_440_588;
/// Decimals have at most 76 digits.
const SCALE_MAX: i32 = 76;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Null,
    Boolean,
    Integer { is_signed: bool },
    Float,
    Half,
    Decimal { scale: i32 },
    Date,
    Instant { per_second: i64 },
    TimeOfDay { per_second: i64 },
    Text,
    Uuid,
}

impl Meaning {
    /// The error says what the column holds.
    pub fn of(column: &ColumnDescriptor) -> Result<Self, &'static str> {
        use ConvertedType as Old;
        let ticks = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => 1_000_000_000,
        };
        // The library derives the older annotation from the newer, where there is one.
        Ok(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            (Some(LogicalType::Unknown), ..) => Self::Null,
            (Some(LogicalType::Timestamp(time)), ..) => Self::Instant { per_second: ticks(&time.unit) },
            (Some(LogicalType::Time(time)), ..) => Self::TimeOfDay { per_second: ticks(&time.unit) },
            (Some(LogicalType::Float16), ..) => Self::Half,
            (Some(LogicalType::Uuid), ..) => Self::Uuid,
            (Some(LogicalType::Geometry(_) | LogicalType::Geography(_)), ..) => return Err("geometries"),
            (_, Old::BSON, _) => return Err("BSON documents"),
            (_, Old::INTERVAL, _) => return Err("intervals"),
            (Some(_), Old::NONE, _) => return Err("values of an unknown type"),
            (_, Old::DECIMAL, _) if column.type_scale() > SCALE_MAX => return Err("decimals of over 76 places"),
            (_, Old::DECIMAL, _) => Self::Decimal { scale: column.type_scale().max(0) },
            (_, Old::DATE, _) => Self::Date,
            (_, Old::TIMESTAMP_MILLIS, _) => Self::Instant { per_second: 1_000 },
            (_, Old::TIMESTAMP_MICROS, _) => Self::Instant { per_second: 1_000_000 },
            (_, Old::TIME_MILLIS, _) => Self::TimeOfDay { per_second: 1_000 },
            (_, Old::TIME_MICROS, _) => Self::TimeOfDay { per_second: 1_000_000 },
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64, _) => Self::Integer { is_signed: false },
            (.., Type::INT32 | Type::INT64) => Self::Integer { is_signed: true },
            (.., Type::INT96) => Self::Instant { per_second: 1_000_000_000 },
            (.., Type::BOOLEAN) => Self::Boolean,
            (.., Type::FLOAT | Type::DOUBLE) => Self::Float,
            (.., Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY) => Self::Text,
        })
    }

    pub fn cells(self) -> Cells {
        match self {
            Self::Null => Cells::Blank,
            Self::Boolean | Self::Integer { .. } | Self::Float | Self::Half | Self::Decimal { .. } => Cells::Numbers,
            Self::Date | Self::Instant { .. } => Cells::Times,
            Self::TimeOfDay { .. } | Self::Text | Self::Uuid => Cells::Texts,
        }
    }

    #[inline]
    fn number(self, stored: i64) -> f64 {
        match self {
            Self::Integer { is_signed: false } => stored as u64 as f64,
            Self::Decimal { scale } => decimal(stored.into(), scale),
            Self::Date => stored as f64 * DAY_SECONDS as f64,
            Self::Instant { per_second } | Self::TimeOfDay { per_second } => {
                stored.div_euclid(per_second) as f64 + stored.rem_euclid(per_second) as f64 / per_second as f64
            }
            _ => stored as f64,
        }
    }

    fn text(self, number: f64) -> String {
        match self {
            _ if number.is_nan() => String::new(),
            Self::Boolean => (number != 0.0).to_string(),
            Self::Date | Self::Instant { .. } => Calendar::ProlepticGregorian.format(number),
            Self::TimeOfDay { .. } => Calendar::ProlepticGregorian
                .format(number)
                .split_once('T')
                .map_or("00:00:00", |(_, clock)| clock)
                .into(),
            _ => number.to_string(),
        }
    }
}

/// The nearest float64, as its text would give.
fn decimal(digits: i128, scale: i32) -> f64 {
    const POWERS_EXACT_MAX: i32 = 18;
    if digits.unsigned_abs() < EXACT_END.into() && scale <= POWERS_EXACT_MAX {
        return digits as i64 as f64 / 10i64.pow(scale as u32) as f64;
    }
    format!("{digits}e-{scale}").parse().expect("an integer with an exponent is a number")
}

/// Of big-endian two's complement.
fn wide_decimal(bytes: &[u8], scale: i32) -> f64 {
    let sign = if bytes.first().is_some_and(|&first| first >= 0x80) { -1 } else { 0 };
    match bytes.iter().try_fold(sign, |digits: i128, &byte| Some(digits.checked_mul(256)? + i128::from(byte))) {
        Some(digits) => decimal(digits, scale),
        None => bytes.iter().fold(sign as f64, |digits, &byte| digits * 256.0 + f64::from(byte)) / 10f64.powi(scale),
    }
}

pub struct Column {
    reader: ColumnReader,
    descriptor: ColumnDescPtr,
}

/// The next rows of a column.
struct Batch {
    skip: usize,
    rows: usize,
    /// For each row, 0 if it is null. Empty if none can be.
    levels: Vec<i16>,
}

impl Batch {
    /// Those that are not null.
    fn values<T: DataType>(&mut self, reader: &mut ColumnReaderImpl<T>) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(self.rows);
        let skipped = reader.skip_records(self.skip).map_err(failed)?;
        let (rows, ..) = reader.read_records(self.rows, Some(&mut self.levels), None, &mut values).map_err(failed)?;
        if (skipped, rows) == (self.skip, self.rows) { Ok(values) } else { Err(damaged("a column ends too soon")) }
    }

    fn with_nulls<T: Clone>(&self, values: Vec<T>, null: T) -> Vec<T> {
        if values.len() == self.rows {
            return values;
        }
        let mut values = values.into_iter();
        self.levels
            .iter()
            .map(|&level| if level > 0 { values.next() } else { None }.unwrap_or_else(|| null.clone()))
            .collect()
    }
}

impl Column {
    pub fn open(bytes: &Bytes, chunk: &ColumnChunkMetaData) -> Result<Self> {
        let (pages, descriptor) = (Pages::open(bytes, chunk).map_err(failed)?, chunk.column_descr_ptr());
        Ok(Self { reader: get_column_reader(descriptor.clone(), Box::new(pages)), descriptor })
    }

    pub(in crate::table) fn read(&mut self, skip: usize, rows: usize, field: &Field) -> Result<Labels> {
        let (name, mut batch) = (self.descriptor.name(), Batch { skip, rows, levels: Vec::new() });
        let meaning = Meaning::of(&self.descriptor).map_err(damaged)?;
        let of_integers = |stored: Vec<i64>| integers(stored, meaning, field, name);
        let values = match &mut self.reader {
            ColumnReader::DoubleColumnReader(reader) => Labels::Numbers(batch.values(reader)?),
            ColumnReader::FloatColumnReader(reader) => {
                Labels::Numbers(batch.values(reader)?.into_iter().map(f64::from).collect())
            }
            ColumnReader::BoolColumnReader(reader) => {
                Labels::Numbers(batch.values(reader)?.into_iter().map(f64::from).collect())
            }
            ColumnReader::Int32ColumnReader(reader) => {
                let mask = if meaning == (Meaning::Integer { is_signed: false }) { u32::MAX.into() } else { -1 };
                of_integers(batch.values(reader)?.into_iter().map(|stored| i64::from(stored) & mask).collect())?
            }
            ColumnReader::Int64ColumnReader(reader) => of_integers(batch.values(reader)?)?,
            ColumnReader::Int96ColumnReader(reader) => {
                let seconds = |words: &[u32]| {
                    let day = i64::from(words[2] as i32) - EPOCH_JULIAN_DAY;
                    (day * DAY_SECONDS) as f64 + meaning.number(i64::from(words[1]) << 32 | i64::from(words[0]))
                };
                Labels::Numbers(batch.values(reader)?.iter().map(|stored| seconds(stored.data())).collect())
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                byte_arrays(batch.values(reader)?.iter().map(|stored| stored.data()), meaning, name)?
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                byte_arrays(batch.values(reader)?.iter().map(|stored| stored.data()), meaning, name)?
            }
        };
        Ok(match values {
            Labels::Texts(texts) if field.cells == Cells::Texts => {
                Labels::Texts(batch.with_nulls(texts, String::new()))
            }
            Labels::Numbers(numbers) if field.cells == Cells::Texts => {
                Labels::Texts(batch.with_nulls(numbers.into_iter().map(|x| meaning.text(x)).collect(), String::new()))
            }
            Labels::Numbers(numbers) => Labels::Numbers(batch.with_nulls(numbers, f64::NAN)),
            _ => Labels::Numbers(vec![f64::NAN; rows]),
        })
    }
}

fn integers(stored: Vec<i64>, meaning: Meaning, field: &Field, name: &str) -> Result<Labels> {
    let is_whole = matches!(meaning, Meaning::Integer { .. } | Meaning::Decimal { scale: 0 });
    if is_whole && field.cells == Cells::Texts {
        let is_unsigned = meaning == Meaning::Integer { is_signed: false };
        let text = |stored: i64| if is_unsigned { (stored as u64).to_string() } else { stored.to_string() };
        return Ok(Labels::Texts(stored.into_iter().map(text).collect()));
    }
    let numbers: Vec<f64> = stored.into_iter().map(|stored| meaning.number(stored)).collect();
    if is_whole
        && !field.spelling.may_round
        && numbers.iter().fold(false, |long, x| long | (x.abs() >= EXACT_END as f64))
    {
        return Err(Error::invalid(format!(
            "the column `{name}` has integers of 2^53 or more, which float64 cannot tell from their neighbours"
        ))
        .remedy("store them as text, or leave the column out"));
    }
    Ok(Labels::Numbers(numbers))
}

fn byte_arrays<'a>(stored: impl Iterator<Item = &'a [u8]>, meaning: Meaning, name: &str) -> Result<Labels> {
    let half = |bytes: &[u8]| bytes.first_chunk().map_or(f64::NAN, |&two| half::f16::from_le_bytes(two).into());
    let uuid = |bytes: &[u8]| {
        let dash = |at| if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" };
        bytes.iter().enumerate().map(|(at, byte)| format!("{}{byte:02x}", dash(at))).collect()
    };
    let text = |bytes: &[u8]| {
        str::from_utf8(bytes).map(String::from).map_err(|_| {
            Error::invalid(format!("the column `{name}` holds bytes that are not UTF-8 text"))
                .remedy("name the columns that you need after `#`")
        })
    };
    Ok(match meaning {
        Meaning::Decimal { scale } => Labels::Numbers(stored.map(|bytes| wide_decimal(bytes, scale)).collect()),
        Meaning::Half => Labels::Numbers(stored.map(half).collect()),
        Meaning::Uuid => Labels::Texts(stored.map(uuid).collect()),
        _ => Labels::Texts(stored.map(text).collect::<Result<_>>()?),
    })
}
