use tensor_parity::prelude::*;

tolerance!(f32(ulp = -1));
tolerance!(bf61(ulp = 1));
tolerance!(seed = 1);
tolerance!(f16(ulp = 1), f16(ulp = 2));

fn main() {}
