//! IRQ isolation on made-up machines.

mod machine;
mod nic;

use std::panic::{AssertUnwindSafe, catch_unwind};

use machine::{Faults, IRQBALANCE_FILE, Machine};
use tessera_host::isolation::{Kernel, Report};

const FAMILIES: [&str; 9] =
    ["mlx5_core", "ixgbe", "i40e", "ice", "ena", "virtio_net", "gve", "veth", "unheard_of"];

fn small(driver: &str, queues: usize) -> Machine {
    Machine::new(1, 8, 1).with_nic("eth0", driver, queues, 0)
}

fn queue_file(machine: &Machine, device: &str, file: &str) -> String {
    machine.get(format!("sys/class/net/{device}/queues/{file}"))
}

fn problems(report: &Report) -> Vec<String> {
    let rows = report.rows.iter();
    rows.filter_map(|row| Some(format!("{} {}", row.setting, row.problem.as_ref()?))).collect()
}

/// With settings that no driver would come up with again by itself.
fn tuned_by_hand(driver: &str) -> Machine {
    let machine = small(driver, 8).with_irqbalance("IRQBALANCE_ARGS=\"--deepestcache=2\"");
    let _ = machine.run("ethtool", &["-X", "eth0", "weight", "1", "0", "0", "0", "0", "3"]);
    machine.put("sys/class/net/eth0/queues/rx-0/rps_flow_cnt", 2048);
    machine.put("sys/class/net/eth0/queues/rx-7/rps_cpus", "f0");
    machine.put("sys/class/net/eth0/queues/tx-5/xps_cpus", "84");
    for (number, _) in machine.nics.borrow()[0].irqs().into_iter().skip(1) {
        for file in ["smp_affinity_list", "effective_affinity_list"] {
            machine.put(format!("proc/irq/{number}/{file}"), number % 8);
        }
    }
    machine.changes.take();
    machine
}

#[test]
fn each_family_has_its_queues_on_the_network_cpus() {
    for (driver, on_second_cpu, untouched) in [
        ("mlx5_core", &["mlx5_comp1@pci:0"][..], "mlx5_async0@pci:0"),
        ("ixgbe", &["eth0-TxRx-1"], "eth0"),
        ("i40e", &["i40e-eth0-TxRx-1"], "i40e-0000:3b:00.0:fdir-TxRx-0"),
        ("ice", &["ice-eth0-TxRx-1"], "ice-0000:3b:00.0:fdir-TxRx-0"),
        ("ena", &["eth0-Tx-Rx-1"], "ena-mgmnt@pci:0"),
        ("virtio_net", &["virtio0-input.1", "virtio0-output.1"], "virtio0-config"),
        (
            "gve",
            &["gve-ntfy-blk1@pci:0000:00:04.", "gve-ntfy-blk9@pci:0000:00:04."],
            "gve-mgmnt@pci:0000:00:04.0",
        ),
    ] {
        let machine = small(driver, 8);
        machine.ok("apply eth0 2-4");
        on_second_cpu.iter().for_each(|irq| assert_eq!(machine.affinity_of(irq), "3", "{irq}"));
        assert_eq!(machine.affinity_of(untouched), "0-7");
        assert_eq!(machine.nics.borrow()[0].queues, 3);
        assert_eq!(queue_file(&machine, "eth0", "rx-2/rps_cpus"), "0");
        // CPU 3, and the reactors on 1 and 7.
        assert_eq!(queue_file(&machine, "eth0", "tx-1/xps_cpus"), "8a");
    }
}

#[test]
fn apply_settles_and_revert_restores_everything() {
    for driver in FAMILIES {
        let machine = tuned_by_hand(driver);
        let before = machine.everything();
        assert!(machine.ok("plan eth0 0-1").rows.iter().any(|row| row.differs()));
        assert!(!machine.drift("eth0").is_empty());
        assert!(machine.everything() == before && !machine.path("run").exists());

        machine.ok("apply eth0 0-1");
        assert_eq!(queue_file(&machine, "eth0", "rx-0/rps_flow_cnt"), "0");
        assert_eq!(machine.drift("eth0"), [""; 0], "{driver}");
        machine.changes.take();
        machine.ok("apply eth0");
        assert_eq!(machine.changes.take(), [""; 0], "{driver}");

        machine.ok("apply eth0 3-6");
        machine.ok("revert eth0");
        assert_eq!(machine.everything(), before, "{driver}");
        assert!(machine.ok("revert eth0").notices[0].contains("not isolated"));
    }
}

#[test]
fn the_plan_is_what_apply_does() {
    for driver in ["virtio_net", "gve", "veth"] {
        let machine = tuned_by_hand(driver);
        let outline = |report: Report| {
            Vec::from_iter(report.rows.into_iter().map(|row| (row.setting, row.found, row.wanted)))
        };
        assert_eq!(outline(machine.ok("plan eth0")), outline(machine.ok("apply eth0")));
    }
}

#[test]
fn revert_restores_after_a_death_at_any_step() {
    for steps in 0.. {
        let machine = tuned_by_hand("i40e");
        let before = machine.everything();
        machine.faults.borrow_mut().dies_after = Some(steps);
        let has_finished = catch_unwind(AssertUnwindSafe(|| machine.ok("apply eth0"))).is_ok();
        machine.faults.take();
        machine.ok("revert eth0");
        assert_eq!(machine.everything(), before, "after {steps} steps");
        if has_finished {
            return assert!(steps >= 8);
        }
    }
}

#[test]
fn queues_grow_and_shrink_back_to_a_default_table() {
    let machine = small("ice", 2);
    machine.nics.borrow_mut()[0].allow_queues(8);
    let before = machine.everything();
    let plan = machine.ok("plan eth0 0-3");
    assert!(plan.rows.iter().any(|row| row.setting == "eth0 tx-3 XPS" && row.found.is_none()));
    machine.ok("apply eth0 0-3");
    assert_eq!(machine.affinity_of("ice-eth0-TxRx-3"), "3");
    machine.ok("revert eth0");
    assert_eq!(machine.everything(), before);
}

#[test]
fn no_table_stands_in_the_way_of_the_queue_count() {
    for (driver, table) in [("bnxt_en", None), ("bnxt_en", Some(70)), ("without_default", Some(70))]
    {
        let machine = small(driver, 72);
        machine.nics.borrow_mut()[0].table = table.map(nic::equal);
        let before = machine.everything();
        machine.ok("apply eth0 0-1");
        assert_eq!(machine.nics.borrow()[0].queues, 2, "{driver} {table:?}");
        machine.ok("revert eth0");
        assert_eq!(machine.everything(), before, "{driver} {table:?}");
    }
}

#[test]
fn rps_reaches_the_cpus_that_the_queues_cannot() {
    for (driver, queues, cpus, mask) in [
        ("ena", 2, "0-3", "f"),
        ("ixgbe", 32, "0-19", "fffff"),
        ("i40e", 32, "0-19", "0"),
        ("veth", 4, "4-5", "30"),
    ] {
        let machine = Machine::new(1, 32, 1).with_nic("eth0", driver, queues, 0);
        machine.ok(&format!("apply eth0 {cpus}"));
        assert_eq!(queue_file(&machine, "eth0", "rx-1/rps_cpus"), mask, "{driver}");
    }
}

#[test]
fn splits_follow_nodes_and_siblings() {
    for ((nodes, cores, threads), nic_node, named, expected) in [
        ((1, 2, 1), 0, "", "0 | 1"),
        ((1, 1, 2), 0, "", "0 | 1"),
        ((1, 8, 2), 0, "", "0-1,8-9 | 2-7,10-15"),
        ((2, 32, 2), 1, "", "32-47,96-111 | 0-31,48-95,112-127"),
        ((4, 4, 1), 2, "", "8-9 | 0-7,10-15"),
        ((1, 4, 2), 0, " 0", "0 | 1-3,5-7"),
        ((1, 4, 2), 0, " 0-3", "0-3 | 4-7"),
    ] {
        let machine =
            Machine::new(nodes, cores, threads).with_nic("eth0", "virtio_net", 2, nic_node);
        let split = machine.ok(&format!("plan eth0{named}")).split.unwrap();
        assert_eq!(format!("{} | {}", split.network, split.reactors), expected);
    }
    let machine = small("ena", 2);
    machine.put("sys/devices/system/cpu/isolated", "0-3");
    assert_eq!(machine.ok("plan eth0").split.unwrap().network.to_string(), "4-5");
}

#[test]
fn masks_reach_beyond_64_cpus() {
    let machine = Machine::new(2, 32, 2).with_nic("eth0", "mlx5_core", 16, 1).with_irqbalance("");
    let before = machine.everything();
    machine.ok("apply eth0");
    assert_eq!(machine.affinity_of("mlx5_comp15@pci:0"), "47");
    assert_eq!(queue_file(&machine, "eth0", "rx-0/rps_cpus"), "ffff,00000000,0000ffff,00000000");
    let settings = machine.get(IRQBALANCE_FILE);
    assert!(settings.contains("BANNED_CPULIST=0-31,48-95,112-127\n"), "{settings}");
    assert!(settings.contains("BANNED_CPUS=ffff0000,ffffffff,ffff0000,ffffffff\n"), "{settings}");
    assert_eq!(machine.drift("eth0"), [""; 0]);
    machine.ok("revert eth0");
    assert_eq!(machine.everything(), before);
}

#[test]
fn a_vlan_on_a_bond_isolates_each_member_on_its_own_node() {
    let machine = (Machine::new(2, 8, 1).with_nic("a", "ice", 8, 0).with_nic("b", "ixgbe", 8, 1))
        .with_stacked("bond0", &["a", "b"])
        .with_stacked("vlan7", &["bond0"]);
    let before = machine.everything();
    assert_eq!(machine.ok("apply vlan7").split.unwrap().network.to_string(), "0-1,8-9");
    assert_eq!(["ice-a-TxRx-1", "b-TxRx-1"].map(|irq| machine.affinity_of(irq)), ["1", "9"]);
    for (device, file) in [("bond0", "rx-0/rps_cpus"), ("vlan7", "rx-0/rps_flow_cnt")] {
        assert_eq!(queue_file(&machine, device, file), "0");
    }
    let error = machine.run_command("apply b").unwrap_err().to_string();
    assert!(error.starts_with("b is already isolated under the name vlan7"), "{error}");
    machine.ok("revert vlan7");
    assert_eq!(machine.everything(), before);
}

#[test]
fn refusals_are_reported_and_the_rest_is_done() {
    let machine = small("virtio_net", 4);
    let before = machine.everything();
    let refused = vec![("irq/31/", 5), ("irq/32/", 28), ("-L", 22)];
    machine.faults.replace(Faults { refused, ignored: Some("tx-0"), ..Faults::default() });
    let found = problems(&machine.run_command("apply eth0 0-1").unwrap());
    let expected = [
        ["eth0 queues refused", "Invalid argument"],
        ["eth0 IRQ 31 virtio0-input.0 refused", "manages this IRQ"],
        ["eth0 IRQ 32 virtio0-output.0 refused", "no free vector"],
        ["eth0 tx-0 XPS had no effect", "it reads 0"],
    ];
    assert_eq!(found.len(), expected.len(), "{found:?}");
    for (found, parts) in found.iter().zip(expected) {
        assert!(parts.iter().all(|part| found.contains(part)), "{found}");
    }
    assert_eq!(machine.affinity_of("virtio0-input.3"), "1");
    assert_eq!(machine.drift("eth0").len(), expected.len());

    machine.faults.borrow_mut().refused.push(("irq/33/", 1));
    assert_eq!(machine.run_command("revert eth0").unwrap().problems(), 1);
    machine.faults.take();
    machine.ok("revert eth0");
    assert_eq!(machine.everything(), before);
}

#[test]
fn what_cannot_be_read_is_not_taken_for_restored() {
    let machine = small("ixgbe", 4);
    let before = machine.everything();
    machine.ok("apply eth0 0-1");
    machine.faults.borrow_mut().lacks = Some("-l");
    assert_eq!(machine.drift("eth0"), ["eth0 queues"]);
    assert!(machine.run_command("revert eth0").unwrap().problems() > 0);
    machine.faults.take();

    // As when the link is down.
    let irqs = machine.path("sys/devices/pci/0/msi_irqs");
    std::fs::rename(&irqs, machine.path("gone")).unwrap();
    assert!(machine.drift("eth0").contains(&"eth0 IRQ eth0-TxRx-0".into()));
    std::fs::rename(machine.path("gone"), &irqs).unwrap();

    machine.ok("revert eth0");
    assert_eq!(machine.everything(), before);
}

#[test]
fn an_irq_that_stays_behind_is_a_problem_only_if_it_fires() {
    let machine = small("ena", 1);
    machine.faults.borrow_mut().irqs_stick = true;
    assert_eq!(machine.ok("apply eth0 0").notices, ["idle IRQs move when they next fire: 34"]);
    machine.faults.borrow_mut().is_busy = true;
    assert_eq!(machine.drift("eth0"), ["eth0 IRQ 34 eth0-Tx-Rx-0"]);
}

#[test]
fn check_names_what_has_drifted() {
    let machine = small("ena", 2).with_irqbalance("");
    machine.ok("apply eth0 4-5");
    machine.put("proc/irq/37/smp_affinity_list", "4,7");
    machine.put("sys/class/net/eth0/queues/rx-1/rps_flow_cnt", 64);
    machine.run("ethtool", &["-X", "eth0", "equal", "1"]).unwrap();
    machine.put(IRQBALANCE_FILE, machine.get(IRQBALANCE_FILE) + "\nIRQBALANCE_ARGS=");
    machine.run("systemctl", &["try-restart", "irqbalance.service"]).unwrap();
    let expected = ["eth0 RSS table", "eth0 IRQ 37 eth0-Tx-Rx-0", "eth0 rx-1 RFS flows"];
    assert_eq!(
        machine.drift("eth0"),
        [&expected[..], &["irqbalance bans", "running irqbalance"]].concat()
    );
    machine.ok("apply eth0");
    assert_eq!(machine.drift("eth0"), [""; 0]);
}

#[test]
fn bans_add_to_the_operators_and_to_each_other() {
    let theirs = "#IRQBALANCE_ONESHOT=\nIRQBALANCE_BANNED_CPULIST=0\nIRQBALANCE_ARGS='-t 5'\n";
    let machine = small("ena", 1).with_nic("eth1", "ice", 1, 0).with_irqbalance(theirs);
    machine.ok("apply eth0 0-3");
    machine.ok("apply eth1 0-3");
    let expected = "BANNED_CPUS=000000f1\nIRQBALANCE_ARGS=\"-t 5 --banirq=34 --banirq=1034\"";
    assert!(machine.get(IRQBALANCE_FILE).contains(expected), "{}", machine.get(IRQBALANCE_FILE));
    machine.ok("revert eth0");
    assert_eq!(machine.drift("eth1"), [""; 0]);

    // A reboot takes the record and leaves the file.
    std::fs::remove_dir_all(machine.path("run")).unwrap();
    machine.ok("revert eth1");
    assert_eq!(std::fs::read_to_string(machine.path(IRQBALANCE_FILE)).unwrap(), theirs);

    machine.faults.borrow_mut().lacks = Some("systemctl");
    let found = problems(&machine.run_command("apply eth0").unwrap());
    assert!(found[0].contains("restart irqbalance yourself"), "{found:?}");
}

#[test]
fn the_operators_mask_counts_before_their_list() {
    for (theirs, expected) in [
        ("IRQBALANCE_BANNED_CPUS=2\nIRQBALANCE_BANNED_CPULIST=0\n", "1,4-7"),
        ("IRQBALANCE_BANNED_CPUS=0\nIRQBALANCE_BANNED_CPULIST=0\n", "4-7"),
        ("IRQBALANCE_BANNED_CPUS=\nIRQBALANCE_BANNED_CPULIST=0\n", "0,4-7"),
    ] {
        let machine = small("ena", 1).with_irqbalance(theirs);
        machine.ok("apply eth0 0-3");
        let settings = machine.get(IRQBALANCE_FILE);
        assert!(settings.contains(&format!("BANNED_CPULIST={expected}\n")), "{settings}");
    }
}

#[test]
fn a_table_that_could_not_be_restored_is_left_alone() {
    let machine = small("ice", 4);
    machine.nics.borrow_mut()[0].table = Some([3, 0, 2, 2].repeat(32));
    assert!(machine.ok("apply eth0 0-1").notices[0].contains("keeps its queues and its RSS table"));
    assert_eq!(machine.affinity_of("ice-eth0-TxRx-3"), "1");
    machine.ok("revert eth0");
    assert!(!machine.changes.take().iter().any(|change| change.starts_with("ethtool")));
}

#[test]
fn bad_input_is_named_before_anything_changes() {
    type Break = fn(&Machine);
    let cases: [(&str, Break, &str); 9] = [
        ("eth9", |_| {}, "no interface \"eth9\"; this machine has bond0, eth0"),
        ("../net/eth0", |_| {}, "no interface"),
        ("bond0", |_| {}, "bond0 has no members"),
        ("eth0 7-8", |_| {}, "CPU 8 does not exist; choose --irq-cpus from 0-7"),
        ("eth0 6", |m| m.put("sys/devices/system/cpu/online", "0-5"), "CPU 6 is offline"),
        ("eth0 0-7", |_| {}, "leaves no CPU for reactors"),
        ("eth0", |m| m.put("proc/self/status", "CapEff:\t0000"), "needs CAP_NET_ADMIN"),
        ("eth0", |m| m.faults.borrow_mut().is_read_only = true, "read-only"),
        ("eth0", |m| m.faults.borrow_mut().lacks = Some("ethtool"), "cannot run ethtool"),
    ];
    for (arguments, spoil, expected) in cases {
        let machine = small("ice", 8).with_stacked("bond0", &[]).with_irqbalance("");
        spoil(&machine);
        let before = machine.everything();
        let error = machine.run_command(&format!("apply {arguments}")).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(machine.everything(), before);
    }
}
