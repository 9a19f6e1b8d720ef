// A softmax with one workgroup for each row.
struct Sizes { rows: u32, width: u32 }

@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> sizes: Sizes;

override THREADS: u32 = 64;
@id(7) override SCALE: f32 = 1;

var<workgroup> partial: array<f32, 256>;

fn across(own: f32, thread: u32, is_max: bool) -> f32 {
    partial[thread] = own;
    for (var half = THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if thread < half {
            let other = partial[thread + half];
            partial[thread] = select(partial[thread] + other, max(partial[thread], other), is_max);
        }
    }
    return workgroupUniformLoad(&partial[0]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = group.x * sizes.width;
    var top = -3.4e38;
    for (var i = thread; i < sizes.width; i += THREADS) { top = max(top, x[start + i] * SCALE); }
    top = across(top, thread, true);
    var sum = 0.0;
    for (var i = thread; i < sizes.width; i += THREADS) { sum += exp(x[start + i] * SCALE - top); }
    sum = across(sum, thread, false);
    for (var i = thread; i < sizes.width; i += THREADS) { y[start + i] = exp(x[start + i] * SCALE - top) / sum; }
}
