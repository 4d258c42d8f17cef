//! What an output replaces, and who may read it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use unisono_output::{Inputs, Kind, Target, head};

const POEM: Kind = Kind {
    name: "a poem",
    matches: |file| head(file).starts_with("poem"),
    may_stream: false,
};

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn file(&self, name: &str, content: &str, mode: u32) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = self.0.path().read_dir().unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

fn write(path: &Path, inputs: &[&PathBuf]) -> io::Result<()> {
    Target::new(path, POEM, Inputs::of(inputs))?.write("poem 2")
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

#[test]
fn only_its_own_kind_or_an_empty_file_is_replaced() {
    let folder = Folder::new();
    for content in ["poem 1", ""] {
        let path = folder.file("own", content, 0o644);
        write(&path, &[]).unwrap();
        assert_eq!(read(&path), "poem 2");
    }
    let other = folder.file("other", "prose", 0o644);
    let input = folder.file("input", "poem 1", 0o644);
    let protected = folder.file("protected", "poem 1", 0o444);
    symlink(&other, folder.path("link")).unwrap();
    symlink("missing", folder.path("dangling")).unwrap();
    fs::hard_link(&input, folder.path("alias")).unwrap();
    for (name, cause) in [
        ("other", "is not a poem"),
        ("link", "is not a poem"),
        ("input", "is an input"),
        ("alias", "is an input"),
        ("protected", "read-only"),
        ("dangling", "missing file"),
        (".", "is a directory"),
        ("missing/out", "directory does not exist"),
        ("/dev/null", "a file is needed"),
    ] {
        let refusal = write(&folder.path(name), &[&input]).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{name}: {refusal}");
    }
    let contents = [other, input, protected].map(|path| read(&path));
    assert_eq!(contents, ["prose", "poem 1", "poem 1"]);
    assert_eq!(folder.files().len(), 7);
}

#[test]
fn a_symbolic_link_is_followed_and_a_hard_link_is_left_behind() {
    let folder = Folder::new();
    let (own, link) = (folder.file("own", "poem 1", 0o644), folder.path("link"));
    symlink("own", &link).unwrap();
    fs::hard_link(&own, folder.path("backup")).unwrap();
    write(&link, &[]).unwrap();
    assert!(link.is_symlink());
    assert_eq!(read(&own), "poem 2");
    assert_eq!(read(&folder.path("backup")), "poem 1");
}

#[test]
fn an_unfinished_output_is_as_private_as_its_input_and_replaces_nothing() {
    let folder = Folder::new();
    let input = folder.file("input", "", 0o600);
    let own = folder.file("own", "poem 1", 0o644);
    let target = Target::new(&own, POEM, Inputs::of([&input])).unwrap();
    let mut draft = target.create().unwrap();
    draft.write_all(b"poem 2").unwrap();
    let mut files = folder.files().into_iter();
    let temporary = files.find(|path| read(path) == "poem 2").unwrap();
    assert_eq!(mode(&temporary), 0o600);
    drop(draft);
    assert_eq!((read(&own), folder.files().len()), ("poem 1".into(), 2));
}

#[test]
fn a_file_that_came_meanwhile_is_kept() {
    let folder = Folder::new();
    let target = Target::new(&folder.path("out"), POEM, Inputs::default()).unwrap();
    let whole = target.create().unwrap().finish().unwrap();
    let other = folder.file("out", "prose", 0o644);
    whole.commit().unwrap_err();
    assert_eq!((read(&other), folder.files().len()), ("prose".into(), 1));
}

#[test]
fn the_mode_is_what_all_inputs_and_the_replaced_file_allow() {
    for (inputs, replaced, expected) in [
        (&[0o600][..], None, 0o600),
        (&[0o664], None, 0o664),
        (&[0o4755], None, 0o644),
        (&[0o660, 0o644], None, 0o640),
        (&[0o444], Some(0o444), 0o444),
        (&[0o600], Some(0o644), 0o600),
        (&[0o644], Some(0o600), 0o600),
        (&[], Some(0o660), 0o660),
    ] {
        let folder = Folder::new();
        let input = |&mode| folder.file(&format!("{mode}"), "", mode);
        let inputs = Vec::from_iter(inputs.iter().map(input));
        replaced.map(|mode| folder.file("out", "poem 1", mode));
        write(&folder.path("out"), &Vec::from_iter(&inputs)).unwrap();
        assert_eq!(mode(&folder.path("out")), expected);
    }
}

#[test]
#[ignore = "needs root"]
fn the_bits_of_a_group_never_go_to_another() {
    let folder = Folder::new();
    let [one, other] = [4001, 4002].map(|id| {
        let path = folder.file(&id.to_string(), "poem 1", 0o640);
        chown(&path, Some(id), Some(id)).unwrap();
        path
    });
    let written = |name, inputs: &[&PathBuf]| {
        write(&folder.path(name), inputs).unwrap();
        let file = folder.path(name).metadata().unwrap();
        (file.uid(), file.gid(), file.mode() & 0o777)
    };
    assert_eq!(written("a", &[&one]), (0, 4001, 0o640));
    assert_eq!(written("b", &[&one, &other]).2, 0o600);
    assert_eq!(written("4002", &[]), (4002, 4002, 0o640));
}

#[test]
fn a_secret_is_private_and_replaces_nothing() {
    let folder = Folder::new();
    let target = Target::secret(&folder.path("key"));
    target.write("one").unwrap();
    let refusal = target.write("two").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::AlreadyExists);
    assert_eq!(read(target.path()), "one");
    assert_eq!((mode(target.path()), folder.files().len()), (0o600, 1));
}

#[test]
fn an_input_with_an_access_control_list_gives_a_private_output() {
    let folder = Folder::new();
    let (input, output) = (folder.file("in", "prose", 0o600), folder.path("out"));
    // Version 2, then the owner, one reader, the group, the mask and the others.
    let mut list = 2_u32.to_le_bytes().to_vec();
    for (tag, rights) in [(1_u16, 6_u16), (2, 4), (4, 0), (16, 4), (32, 0)] {
        list.extend([tag, rights].into_iter().flat_map(u16::to_le_bytes));
        list.extend(input.metadata().unwrap().uid().to_le_bytes());
    }
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(&input, "system.posix_acl_access", &list, flags).unwrap();
    write(&output, &[&input]).unwrap();
    assert_eq!([mode(&input), mode(&output)], [0o640, 0o600]);
}
