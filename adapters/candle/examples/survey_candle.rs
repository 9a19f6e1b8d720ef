//! Prints how candle fares on each operation.

#[path = "../../../tests/support/catalogue.rs"]
mod catalogue;

fn main() {
    catalogue::survey(&tensor_parity_candle::Candle::cpu());
}
