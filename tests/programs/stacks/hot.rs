use std::hint::black_box;

#[inline(always)]
fn mix(seed: u64, rounds: u64) -> u64 {
    (0..rounds).fold(seed, |x, i| (x ^ (x >> 7)).wrapping_mul(31).wrapping_add(i))
}

#[inline(never)]
fn heavy(x: u64) -> u64 {
    mix(x, 60_000)
}

#[inline(never)]
fn medium(x: u64) -> u64 {
    mix(x, 30_000)
}

#[inline(never)]
fn light(x: u64) -> u64 {
    mix(x, 10_000)
}

#[inline(never)]
fn hot_loop() {
    loop {
        black_box(light(medium(heavy(black_box(1)))));
    }
}

fn main() {
    println!("ready");
    hot_loop();
}
