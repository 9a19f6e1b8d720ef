//! Small programs with and without races.

use crate::testing::{Program, assert_fault, assert_lanes};

/// Each thread's word of `memory`, counted through the grid, is at `[d]`.
const OWN_WORD: &str = "mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x; mad.lo.u32 a, a, b, thread; mad.wide.u32 d, a, 4, memory";

#[test]
fn the_lanes_of_a_warp_need_a_barrier_too() {
    let exchange = |barrier: &str| {
        format!(
            ".shared .u32 s[32]; mad.lo.u32 a, lane, 4, s; st.shared.u32 [a], lane; {barrier} xor.b32 a, a, 4; ld.shared.u32 r, [a]"
        )
    };
    assert_lanes(&exchange("bar.warp.sync -1;"), |lane| lane ^ 1);
    assert_fault(
        &exchange(""),
        "a write by thread (1, 0, 0) of block (0, 0, 0), at line 1 of the PTX\nis not ordered before a read by thread (0, 0, 0)",
    );
    let in_pairs = "and.b32 b, lane, 30; shl.b32 b, 3, b; bar.warp.sync b;";
    assert_lanes(&exchange(in_pairs), |lane| lane ^ 1);
    assert_fault(&exchange(&in_pairs.replace("30", "29").replace("3, b", "5, b")), "a race");
}

#[test]
fn a_write_races_with_any_earlier_reader() {
    // Three warps read, and only the first two meet before the last of those writes.
    let program = |threads| {
        Program::new(".shared .u32 s; st.shared.u32 [s], 1; bar.sync 0; ld.shared.u32 r, [s]; setp.lt.u32 p, thread, 64;
            @p bar.sync 1, 64; setp.eq.u32 p, thread, 63; @p st.shared.u32 [s], 2").threads(threads)
    };
    assert!(program(64).run().is_ok());
    program(96).assert_fault("a read by thread (64, 0, 0)");
}

#[test]
fn only_tritons_lanes_may_store_unequal_copies_at_once() {
    let program =
        |name: &str| Program::new(&format!(".shared .u32 {name}; st.shared.u32 [{name}], thread"));
    assert!(program("global_smem").threads(32).run().is_ok());
    program("global_smem").threads(64).assert_fault("a race");
    program("tile").threads(32).assert_fault("a race");
}

#[test]
fn neighbouring_bytes_and_equal_bits_do_not_race() {
    assert_lanes("mad.wide.u32 d, lane, 1, memory; st.u8 [d], lane; ld.u8 r, [d]", |lane| lane);
    assert_eq!(
        Program::new("st.u32 [memory], 7; ld.u32 r, [memory]").threads(64).blocks(9).results(),
        [7; 576]
    );
    assert_fault(
        "st.u32 [memory], lane",
        "a race, such as a missing barrier, on element 0 of memory",
    );
}

#[test]
fn blocks_race_whichever_runs_first() {
    for offset in [4, -4] {
        let body = format!("{OWN_WORD}; ld.u32 r, [d+{}]; st.u32 [d+4], 1", 4 + offset);
        Program::new(&body).blocks(600).assert_fault("a race, such as a missing fence");
    }
    let in_place =
        format!("{OWN_WORD}; ld.u32 r, [d]; add.u32 r, r, 1; st.u32 [d], r; ld.u32 r, [d]");
    assert_eq!(Program::new(&in_place).blocks(600).results(), [1; 600]);
}

#[test]
fn a_flag_passes_data_only_after_a_fence_of_enough_scope() {
    // The first block waits for the last, which starts in a later wave.
    let program = |signal: &str| {
        Program::new(&format!("mov.u32 a, %ctaid.x; mov.u32 r, 0; setp.eq.u32 p, a, 299; @!p bra OTHERS;
            st.u32 [memory+4], 7; {signal}; OTHERS: setp.ne.u32 p, a, 0; @p bra END;
            WAIT: ld.acquire.gpu.u32 b, [memory]; setp.eq.u32 p, b, 0; @p bra WAIT; ld.u32 r, [memory+4]; END: mov.b32 r, r")).blocks(300)
    };
    for signal in [
        "st.release.gpu.u32 [memory], 1",
        "membar.gl; red.add.u32 [memory], 1",
        "fence.sc.sys; st.volatile.u32 [memory], 1",
    ] {
        assert_eq!(program(signal).results()[0], 7);
    }
    for signal in [
        "st.relaxed.gpu.u32 [memory], 1",
        "membar.cta; red.add.u32 [memory], 1",
        "membar.gl; st.u32 [memory], 1",
        "membar.gl; red.cta.add.u32 [memory], 1",
    ] {
        program(signal).assert_fault("a race");
    }
    program("membar.gl").assert_fault("a deadlock");
}

#[test]
fn a_lock_orders_its_critical_sections() {
    let program = |fence: &str| {
        Program::new(&format!("LOCK: atom.cas.b32 a, [memory], 0, 1; setp.ne.u32 p, a, 0; @p bra LOCK;
            ld.u32 r, [memory+4]; add.u32 b, r, 1; st.u32 [memory+4], b; {fence} atom.exch.b32 a, [memory], 0; mov.b32 r, r")).threads(40).blocks(3)
    };
    let mut tickets = program("membar.gl;").results();
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(0..120));
    program("").assert_fault("a race");
}

#[test]
fn atomics_race_with_a_plain_write_that_only_some_of_them_follow() {
    let body =
        "mov.u32 a, %ctaid.x; setp.eq.u32 p, a, 0; @p st.u32 [memory], 5; red.add.u32 [memory], 1";
    assert!(Program::new(body).run().is_ok());
    Program::new(body).blocks(2).assert_fault("is not ordered before an atomic");
}

#[test]
fn results_and_reports_do_not_depend_on_the_number_of_host_threads() {
    for body in ["atom.add.u32 r, [memory], 1", "mov.u32 a, %ctaid.x; st.u32 [memory], a"] {
        let run = |threads| {
            let mut job = Program::new(body).threads(33).blocks(700).job();
            job.settings.threads = threads;
            format!("{:?}", crate::serve::run(job, crate::job::Filler::NAN))
        };
        assert_eq!(run(1), run(7));
    }
}

#[test]
fn an_equal_write_races_with_a_read_of_the_bits_before() {
    let body = ".shared .u32 s; setp.eq.u32 p, thread, 0; @p st.shared.u32 [s], 7; bar.sync 0; @p ld.shared.u32 r, [s]; st.shared.u32 [s], 0";
    Program::new(body).threads(64).assert_fault("a read by thread (0, 0, 0)");
    assert_lanes(
        "ld.u32 r, [memory]; bar.warp.sync -1; st.u32 [memory], 5; ld.u32 r, [memory]",
        |_| 5,
    );
    assert_fault("red.add.u32 [memory], 1; ld.u32 r, [memory]", "a race");
    assert!(
        Program::new("st.u32 [memory], 7; red.add.u32 [memory+64], 1; ld.u32 r, [memory]")
            .blocks(20)
            .run()
            .is_ok()
    );
}

#[test]
fn the_first_guess_of_a_swap_may_be_a_plain_load() {
    let body =
        "ld.u32 r, [memory]; AGAIN: mov.b32 a, r; add.u32 b, a, 1; atom.cas.b32 r, [memory], a, b;
        setp.ne.u32 p, r, a; @p bra AGAIN; mov.b32 r, r";
    assert_eq!(Program::new(body).threads(40).blocks(2).results().iter().sum::<u64>(), 79 * 80 / 2);
}

#[test]
fn a_volatile_flag_may_reach_its_branch_through_shared_memory() {
    let body = ".shared .u32 s; mov.u32 a, %ctaid.x; setp.eq.u32 p, a, 1; @p st.volatile.u32 [memory], 1;
        WAIT: ld.volatile.u32 r, [memory]; st.shared.u32 [s], r; ld.shared.u32 b, [s]; setp.eq.u32 p, b, 0; @p bra WAIT; mov.b32 r, r";
    assert_eq!(Program::new(body).blocks(2).results(), [1, 1]);
}

#[test]
fn a_warp_gets_the_turn_while_another_polls_with_a_timer() {
    let body = ".shared .b64 m; setp.eq.u32 q, thread, 0; @q mbarrier.init.b64 [m], 1; bar.sync 0;
        @q atom.add.u32 r, [memory], 1; @q mbarrier.arrive.b64 _, [m];
        WAIT: mov.u64 d, %globaltimer; mbarrier.try_wait.parity.b64 p, [m], 0; @!p bra WAIT; mov.b32 r, 1";
    assert_eq!(Program::new(body).threads(64).results(), [1; 64]);
}

#[test]
fn memory_that_is_still_in_use_must_not_change_or_go_away() {
    let fault = |body: &str, words| Program::new(body).blocks(2).cluster(2).assert_fault(words);
    fault(".shared .u32 s; st.shared.u32 [s], 1; barrier.cluster.arrive; barrier.cluster.wait; mapa.shared::cluster.u32 b, s, 1;
        ld.shared::cluster.u32 r, [b]", "block (1, 0, 0) of `k` may exit before its shared memory is accessed");
    fault(
        ".shared .b64 m; mbarrier.init.b64 [m], 1; st.shared.u32 [m], 0; mbarrier.arrive.b64 _, [m]",
        "has been overwritten",
    );
    fault(
        ".shared .u32 s; cp.async.ca.shared.global [s], [memory], 4; st.u32 [memory], 1",
        "a missing wait",
    );
    fault("st.u32 [memory], 7; ld.global.nc.u32 r, [memory]", "may be stale");
}

#[test]
fn blocks_that_wait_for_lower_ones_finish_in_reverse_order_too() {
    let body = "mov.u32 a, %ctaid.x; WAIT: ld.acquire.gpu.u32 r, [memory]; setp.ne.u32 p, r, a; @p bra WAIT;
        add.u32 a, a, 1; st.release.gpu.u32 [memory], a";
    let mut job = Program::new(body).blocks(42).architecture(75).job();
    // With this much shared memory, only 40 blocks fit on the card.
    (job.launches[0].shared_bytes, job.settings.is_reversed) = (60_000, true);
    job.modules[0] = crate::job::Module::Ptx(Program::new(body).text().replace("sm_80", "sm_75"));
    assert!(crate::serve::run(job, crate::job::Filler::NAN).is_ok());
}
