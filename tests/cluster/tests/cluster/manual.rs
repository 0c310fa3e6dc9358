//! The manual's links lead somewhere, and its code is code that is compiled.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(ROOT).join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Every page, as a path from the root.
fn pages() -> Vec<PathBuf> {
    let in_folder = |folder| {
        let files = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        files.map(move |file| Path::new(folder).join(file.unwrap().file_name()))
    };
    let files = ["", "docs"].into_iter().flat_map(in_folder);
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: HashSet<String>,
    rust_blocks: Vec<String>,
}

impl Page {
    fn parse(path: &Path) -> Self {
        let (mut page, mut text, mut is_rust) = (Self::default(), String::new(), false);
        for event in Parser::new_ext(&read(path), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    is_rust = matches!(kind, CodeBlockKind::Fenced(tag) if tag.starts_with("rust"));
                    text.clear();
                }
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                Event::End(TagEnd::Heading(_)) => _ = page.anchors.insert(anchor(&text)),
                Event::End(TagEnd::CodeBlock) if is_rust => page.rust_blocks.push(text.clone()),
                _ => {}
            }
        }
        page
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |c: char| c.is_alphanumeric() || "-_".contains(c);
    heading.to_lowercase().replace(' ', "-").replace(|c| !is_kept(c), "")
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    Path::new(ROOT).join(&target).exists()
        && (anchor.is_empty() || Page::parse(&target).anchors.contains(anchor))
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let readme = Path::new("README.md");
    assert!(resolves(readme, "docs/log.md#limits"));
    assert!(!resolves(readme, "docs/log.md#nowhere") && !resolves(readme, "docs/nowhere.md"));

    let mut broken = Vec::new();
    for page in pages() {
        let links = Page::parse(&page).links.into_iter();
        let dead = links.filter(|link| !link.contains("://") && !resolves(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_tutorial_shows_the_whole_of_its_example() {
    let example = read("objects/examples/box_office.rs");
    let (_doc_comment, code) = example.split_once("\n\n").unwrap();
    assert_eq!(Page::parse(Path::new("docs/tutorial.md")).rust_blocks.join("\n"), code);
}

#[test]
fn the_pages_that_show_the_libraries_are_doc_tests() {
    // The tutorial's code is an example, and that of the other is a part of a simulation.
    let is_exempt = |page: &Path| page.ends_with("tutorial.md") || page.ends_with("testing.md");
    let included = read("tests/cluster/src/lib.rs");
    for page in pages().iter().filter(|page| !is_exempt(page)) {
        let is_included = included.contains(&format!("\"../../../{}\"", page.display()));
        assert!(
            is_included || Page::parse(page).rust_blocks.is_empty(),
            "src/lib.rs lacks {page:?}"
        );
    }
}
