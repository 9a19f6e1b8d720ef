//! Streams and events. Work is done when it is queued, so there is nothing to wait for.

use super::errors::{SUCCESS, Status, of_last_kernel};
use super::{Out, answer, export};
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

export!(cudaDeviceSynchronize | cudaStreamSynchronize | cudaStreamSynchronize_ptsz: () { of_last_kernel() });

export!(
    cuCtxSynchronize | cuCtxSynchronize_v2 | cuStreamSynchronize | cudaStreamQuery | cudaStreamQuery_ptsz | cuStreamQuery | cudaStreamWaitEvent
        | cudaStreamWaitEvent_ptsz | cuStreamWaitEvent | cudaEventSynchronize
        | cuEventSynchronize | cudaEventQuery | cuEventQuery | cudaThreadExchangeStreamCaptureMode
        | cuThreadExchangeStreamCaptureMode | cudaProfilerStart | cudaProfilerStop: () { SUCCESS }
);

export!(
    cudaStreamCreate | cudaStreamCreateWithFlags | cudaStreamCreateWithPriority | cuStreamCreate
        | cuStreamCreateWithPriority: (out: Out<'_, usize>) {
        // The smallest handles stand for the default streams, and PyTorch takes odd ones for its own numbers.
        const STEP: usize = 16;
        static LAST: AtomicUsize = AtomicUsize::new(STEP);
        answer(out, LAST.fetch_add(STEP, Ordering::Relaxed))
    }
);

/// Handles are not used again.
static DESTROYED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

export!(cudaStreamDestroy | cuStreamDestroy_v2: (stream: usize) {
    _ = DESTROYED.lock().map(|mut streams| streams.insert(stream));
    SUCCESS
});

pub fn is_destroyed(stream: usize) -> bool {
    stream != 0 && DESTROYED.lock().is_ok_and(|streams| streams.contains(&stream))
}

// All streams have one priority, and none is being captured.
export!(cudaDeviceGetStreamPriorityRange | cuCtxGetStreamPriorityRange: (least: Out<'_, c_int>, most: Out<'_, c_int>) {
    answer(least, 0) | answer(most, 0)
});
export!(
    cudaStreamGetPriority | cuStreamGetPriority | cudaStreamIsCapturing | cudaStreamIsCapturing_ptsz | cuStreamIsCapturing
        | cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v2: (_stream: usize, out: Out<'_, c_int>) { answer(out, 0) }
);

export!(cudaLaunchHostFunc | cuLaunchHostFunc: (_stream: usize, function: extern "C" fn(*mut c_void), data: *mut c_void) {
    function(data);
    SUCCESS
});

type Callback = extern "C" fn(stream: usize, Status, data: *mut c_void);

export!(cudaStreamAddCallback | cuStreamAddCallback: (stream: usize, callback: Callback, data: *mut c_void) {
    callback(stream, SUCCESS, data);
    SUCCESS
});

/// The time at which an event was last recorded. The emulator's times say nothing about a GPU's.
type Event = Mutex<Instant>;

export!(cudaEventCreate | cudaEventCreateWithFlags | cuEventCreate: (out: Out<'_, Box<Event>>) {
    answer(out, Box::new(Instant::now().into()))
});

export!(cudaEventDestroy | cuEventDestroy_v2: (_event: Option<Box<Event>>) { SUCCESS });

export!(
    cudaEventRecord | cudaEventRecord_ptsz | cudaEventRecordWithFlags | cuEventRecord | cuEventRecordWithFlags:
    (event: &Event) {
        _ = event.lock().map(|mut time| *time = Instant::now());
        SUCCESS
    }
);

export!(
    cudaEventElapsedTime | cudaEventElapsedTime_v2 | cuEventElapsedTime | cuEventElapsedTime_v2:
    (milliseconds: Out<'_, f32>, start: &Event, end: &Event) {
        let [start, end] = [start, end].map(|event| event.lock().map_or(Instant::now(), |time| *time));
        answer(milliseconds, (end - start).as_secs_f32() * 1e3)
    }
);
