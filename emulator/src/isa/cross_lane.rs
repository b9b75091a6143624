//! Instructions that move data between lanes, or between one lane and a scalar register.

use super::Decoded;
use super::source::Uniform;
use super::value::Value;
use crate::decode::{Decoder, EXEC, File, Use};
use crate::machine::{MAX_LANES, Wave, lanes_of};

pub(super) fn decode(mnemonic: &str, decoder: &mut Decoder) -> Option<Decoded> {
    Some(match mnemonic {
        "v_readfirstlane_b32" => read_first_lane(decoder),
        "v_readlane_b32" => read_lane(decoder),
        "v_writelane_b32" => write_lane(decoder),
        "ds_bpermute_b32" => permute(decoder, Direction::Gather),
        "ds_permute_b32" => permute(decoder, Direction::Scatter),
        _ => return None,
    })
}

fn counted(action: impl Fn(&mut Wave) + Send + Sync + 'static) -> Decoded {
    Ok(Box::new(move |wave, context| {
        context.report.counters.cross_lane_ops += 1;
        action(wave);
        Ok(())
    }))
}

fn selected_lane(selector: Uniform, wave: &Wave) -> usize {
    (selector.read(wave) % u64::from(wave.size)) as usize
}

fn read_first_lane(decoder: &mut Decoder) -> Decoded {
    let destination = decoder.registers(File::Scalar, 1, Use::Write)?;
    let source = decoder.registers(File::Vector, 1, Use::Read)?;
    decoder.implicit_mask(EXEC, Use::Read);
    counted(move |wave| wave.scalars[destination] = wave.vectors[source][wave.first_active_lane()])
}

fn read_lane(decoder: &mut Decoder) -> Decoded {
    let destination = decoder.registers(File::Scalar, 1, Use::Write)?;
    let source = decoder.registers(File::Vector, 1, Use::Read)?;
    let lane = Uniform::decode(decoder, u32::TYPE)?;
    counted(move |wave| wave.scalars[destination] = wave.vectors[source][selected_lane(lane, wave)])
}

fn write_lane(decoder: &mut Decoder) -> Decoded {
    let destination = decoder.registers(File::Vector, 1, Use::Update)?;
    let source = Uniform::decode(decoder, u32::TYPE)?;
    let lane = Uniform::decode(decoder, u32::TYPE)?;
    counted(move |wave| {
        let lane = selected_lane(lane, wave);
        wave.vectors[destination][lane] = source.read(wave) as u32;
    })
}

#[derive(Clone, Copy)]
enum Direction {
    Gather,
    Scatter,
}

/// A lane that receives nothing from an active lane gets zero.
fn permute(decoder: &mut Decoder, direction: Direction) -> Decoded {
    let destination = decoder.registers(File::Vector, 1, Use::Write)?;
    let address = decoder.registers(File::Vector, 1, Use::Read)?;
    let source = decoder.registers(File::Vector, 1, Use::Read)?;
    let offset = decoder.number("offset") as u32;
    decoder.implicit_mask(EXEC, Use::Read);
    counted(move |wave| {
        let exec = wave.exec();
        let mut moved = [0; MAX_LANES];
        for lane in lanes_of(exec) {
            let other = (wave.vectors[address][lane].wrapping_add(offset) / 4 % wave.size) as usize;
            let (from, to) = match direction {
                Direction::Gather => (other, lane),
                Direction::Scatter => (lane, other),
            };
            if exec >> from & 1 == 1 {
                moved[to] = wave.vectors[source][from];
            }
        }
        for lane in lanes_of(exec) {
            wave.vectors[destination][lane] = moved[lane];
        }
    })
}
