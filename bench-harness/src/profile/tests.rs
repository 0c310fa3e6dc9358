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
fn a_mistake_is_told_with_its_line() {
    for (sound, wrong, told) in [
        ("racks = 2", "rakcs = 2", "unknown field `rakcs`"),
        ("[network]", "[netwrok]", "unknown field `netwrok`"),
        ("\"1 Gbit/s\"", "\"1 Gb/s\"", "unknown unit \"Gb/s\""),
        ("\"45 MB/s\"", "\"45 MB\"", "unknown unit \"MB\""),
        ("\"45 MB/s\"", "45", "a number and a unit"),
        ("\"45 MB/s\"", "\"4,5 MB/s\"", "a number and a unit"),
        ("\"45 MB/s\"", "\"NaN MB/s\"", "a number and a unit"),
        ("\"45 MB/s\"", "\"0 MB/s\"", "out of range"),
        ("\"65 µs\"", "\"-65 µs\"", "out of range"),
        ("\"65 µs\"", "\"65 s\"", "out of range"),
        ("drives = 2", "drives = 0", "from 1 to 128"),
        ("drives = 2", "drives = 2.5", "a whole number"),
        ("25_000", "\"25K\"", "without quotes"),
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
