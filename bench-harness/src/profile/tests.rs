use super::*;

const TANGO: &str = BUILT_IN[0].1;

fn parse(text: String) -> Result<Profile> {
    Profile::parse("mine".into(), Document { origin: "mine.toml".into(), text })
}

#[test]
fn every_built_in_figure_has_a_source() {
    for (name, text) in BUILT_IN {
        assert_eq!(Profile::load(name).unwrap().name, name);
        let tables = text.lines().skip_while(|line| !line.starts_with('['));
        for figure in tables.filter(|line| line.contains(" = ")) {
            assert!(figure.contains(" # "), "{name}: {figure}");
        }
    }
}

#[test]
fn bits_and_bytes_are_told_apart() {
    let Profile { drive, network, storage, .. } = Profile::load("tango-2013").unwrap();
    assert_eq!((network.link, drive.write_bandwidth), (125e6, 45e6));
    assert_eq!((storage.memory, drive.capacity), ((8_u64 << 30) as f64, 40e9));
    assert!((drive.read_latency - 65e-6).abs() < 1e-12);
}

#[test]
fn figures_are_taken_as_data_sheets_print_them() {
    type Figure = fn(&Profile) -> f64;
    let figures: [(&str, Figure, f64, &[&str]); 4] = [
        (
            "\"1 Gbit/s\"",
            |it| it.network.link,
            25e9 / 8.0,
            &["25GbE", "25 GbE", "25G", "25 Gb/s", "25Gbps", "25,000 Mbps", "3.125 GB/s"],
        ),
        (
            "\"45 MB/s\"",
            |it| it.drive.write_bandwidth,
            6e9,
            &["6,000 MB/s", "Up to 6,000MB/s", "6\u{a0}000 MB/s", "6.000 GB/s", "6 GBps"],
        ),
        (
            "\"35 TB\"",
            |it| it.drive.rated_writes().unwrap(),
            40e9 * 25.0 * 365.0 * 5.0,
            &["1,825 TBW", "1.825 PBW", "1825TB", "25 DWPD for 5 years", "25dwpd (5-Year)"],
        ),
        ("25_000", |it| it.drive.read_iops, 1e6, &["1,000K", "1M IOPS", "1,000,000", "1000 KIOPS"]),
    ];
    for (old, figure, expected, spellings) in figures {
        for spelling in spellings {
            let profile = parse(TANGO.replacen(old, &format!("\"{spelling}\""), 1)).unwrap();
            assert!((figure(&profile) / expected - 1.0).abs() < 1e-9, "{spelling}");
        }
    }
}

#[test]
fn a_profile_with_no_cpu_table_has_the_built_in_costs() {
    let bare = parse(TANGO[..TANGO.find("[cpu]").unwrap()].into()).unwrap();
    assert_eq!(bare.cpu, Profile::load("nvme-25gbe").unwrap().cpu);
    assert!(bare.cpu.transactions.is_some() && bare.cpu.gateway.is_some());
}

#[test]
fn a_mistake_is_told_with_its_line() {
    for (sound, wrong, told) in [
        ("racks = 2", "rakcs = 2", "unknown field `rakcs`"),
        ("[network]", "[netwrok]", "unknown field `netwrok`"),
        ("\"1 Gbit/s\"", "\"1 gb/s\"", "write GB/s for bytes, or Gbit/s for bits"),
        ("\"1 Gbit/s\"", "\"2x25GbE\"", "the figure of one, or of all together"),
        ("\"45 MB/s\"", "\"6 Gb/s\"", "write GB/s for bytes, or Gbit/s for bits"),
        ("\"45 MB/s\"", "\"6.500 MB/s\"", "ambiguous: write \"6500 MB/s\""),
        ("\"40 GB\"", "\"7,680 TB\"", "ambiguous: write \"7.68 TB\""),
        ("\"35 TB\"", "\"1.3 DWPD\"", "write \"1.3 DWPD for 5 years\""),
        ("\"35 TB\"", "\"1 DWPD for 60 months\"", "unknown unit \"months\""),
        ("\"45 MB/s\"", "\"45 MB\"", "unknown unit \"MB\""),
        ("\"45 MB/s\"", "45", "a number and a unit"),
        ("\"45 MB/s\"", "\"4,5 MB/s\"", "write \"4.5 MB/s\""),
        ("\"45 MB/s\"", "\"NaN MB/s\"", "a number and a unit"),
        ("\"45 MB/s\"", "\"0 MB/s\"", "out of range"),
        ("\"65 µs\"", "\"-65 µs\"", "out of range"),
        ("\"65 µs\"", "\"65 s\"", "out of range"),
        ("drives = 2", "drives = 0", "from 1 to 128"),
        ("drives = 2", "drives = 2.5", "a whole number"),
        ("drives = 2", "drives = \"2\"", "without quotes"),
        ("25_000", "\"900.000 IOPS\"", "ambiguous: write \"900000"),
        ("25_000", "0", "out of range"),
    ] {
        let line = 1 + TANGO.lines().position(|line| line.contains(sound)).unwrap();
        let error = parse(TANGO.replacen(sound, wrong, 1)).unwrap_err().to_string();
        let place = format!("mine.toml, line {line}: ");
        assert!(error.starts_with(&place) && error.contains(told), "{wrong}: {error}");
    }
}

#[test]
fn a_file_saved_on_windows_has_the_same_figures() {
    let saved = parse(format!("\u{feff}{}", TANGO.replace('\n', "\r\n"))).unwrap();
    assert_eq!(Profile { text: TANGO.into(), ..saved }, parse(TANGO.into()).unwrap());
}

#[test]
fn an_unknown_name_gets_the_known_ones_and_an_endless_file_is_refused() {
    let error = |name| Profile::load(name).unwrap_err().to_string();
    assert!(error("tango").contains("tango-2013, nvme-25gbe, nvme-100gbe"));
    assert!(error("/dev/zero").contains("over 1 MiB"));
}
