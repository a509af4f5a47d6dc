//! Integers that were compressed as an image or by CCSDS. What a stream says of its own size is
//! checked against the grid before a library allocates by it.

use std::fmt::Display;
use std::io::Cursor;

use dunlin_common::{Error, Result};
use grib_aec::{AecFlags, AecParams};
use hayro_jpeg2000::{DecodeSettings, DecoderContext, Image};

use super::octets::Octets;
use super::packing::{Scale, unpack};
use crate::file::damaged;

const OTHER_SIZE: &str = "the image is not the size of the grid";

pub fn jpeg2000(data: &[u8], scale: Scale, values: &mut [f64]) -> Result<()> {
    let broken = |cause: &dyn Display| broken("JPEG 2000", cause);
    // Some writers wrap the code stream in the boxes of a JP2 file.
    let start =
        data.windows(4).position(|bytes| bytes == b"\xff\x4f\xff\x51").ok_or_else(|| broken(&"it has no start"))?;
    let (stream, size) = (&data[start..], Octets(&data[start..]));
    let is_plain = size.unsigned(17, 8)? == 0 && size.unsigned(41, 2)? == 1 && size.bytes(44, 2)? == [1, 1];
    if !is_plain || size.size(9, 4)? * size.size(13, 4)? != values.len() {
        return Err(broken(&OTHER_SIZE));
    }
    let settings = DecodeSettings { strict: true, ..DecodeSettings::default() };
    let (image, mut context) =
        (Image::new(stream, &settings).map_err(|error| broken(&error))?, DecoderContext::default());
    let decoded = image.decode(&mut context).map_err(|error| broken(&error))?;
    let samples = decoded
        .components()
        .first()
        .map(|component| component.samples())
        .filter(|samples| samples.len() == values.len());
    let highest = 2f64.powi(image.original_bit_depth().into()) - 1.0;
    for (value, &sample) in values.iter_mut().zip(samples.ok_or_else(|| broken(&OTHER_SIZE))?) {
        // A lossy stream gives fractions, which may also overshoot.
        *value = scale.apply((f64::from(sample).clamp(0.0, highest) + 0.5) as i64 as f64);
    }
    Ok(())
}

pub fn png(data: &[u8], scale: Scale, values: &mut [f64]) -> Result<()> {
    let mut decoder = png::Decoder::new(Cursor::new(data));
    let (width, height) = decoder.read_header_info().map_err(|error| broken("PNG", &error))?.size();
    if width as usize * height as usize != values.len() {
        return Err(broken("PNG", &OTHER_SIZE));
    }
    // With a bitmap, the whole field is one row, which the default limit would not admit.
    decoder.set_limits(png::Limits { bytes: (1 << 20) + 4 * size_of_val(values) });
    let mut reader = decoder.read_info().map_err(|error| broken("PNG", &error))?;
    // Integers of 24 and 32 bits are stored as colours.
    let bits = reader.info().bits_per_pixel();
    if bits > 32 || reader.info().interlaced {
        return Err(broken("PNG", &"the image is interlaced, or has more than 32 bits"));
    }
    for values in values.chunks_mut(width as usize) {
        let row = reader.next_row().map_err(|error| broken("PNG", &error))?;
        unpack(row.ok_or_else(|| broken("PNG", &OTHER_SIZE))?.data(), bits, scale, values);
    }
    reader.finish().map_err(|error| broken("PNG", &error))
}

pub fn ccsds(
    data: &[u8],
    (bits, flags, block, interval): (u8, u8, u8, u16),
    scale: Scale,
    values: &mut [f64],
) -> Result<()> {
    // These two flags say only how the library is to lay out its answer.
    let flags = (u32::from(flags) | AecFlags::DATA_MSB.bits()) & !AecFlags::DATA_3BYTE.bits();
    let flags = AecFlags::from_bits(flags).ok_or_else(|| broken("CCSDS", &"it has unknown options"))?;
    let parameters = AecParams::new(bits, block, interval, flags).map_err(|error| broken("CCSDS", &error))?;
    let integers = grib_aec::decode(data, values.len(), parameters).map_err(|error| broken("CCSDS", &error))?;
    unpack(&integers, 8 * parameters.bytes_per_sample(), scale, values);
    Ok(())
}

fn broken(packing: &str, cause: &dyn Display) -> Error {
    damaged(format!("its {packing} data cannot be decoded: {cause}"))
}
