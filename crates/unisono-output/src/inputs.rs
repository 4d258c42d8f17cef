//! The files that an output is made from, and who may therefore read it.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::getxattr;

const READ_WRITE: u32 = 0o666;
const OWNER: u32 = 0o600;

/// The files that an output is made from. It replaces none of them, and has the permissions that
/// all of them have.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    identities: HashSet<(u64, u64)>,
    access: Option<Access>,
}

impl Inputs {
    /// Pipes do not count, nor do missing files, which their readers report.
    pub fn of(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let examine = |path: &Path| {
            let file = fs::metadata(path).ok().filter(Metadata::is_file)?;
            let mut access = Access::of(&file);
            // With an access control list, the mode does not tell whom the list shuts out.
            if getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok() {
                access.mode &= OWNER;
            }
            Some((identity(&file), access))
        };
        let files = paths.into_iter().filter_map(|path| examine(path.as_ref()));
        let (identities, accesses): (_, Vec<_>) = files.unzip();
        Self {
            identities,
            access: accesses.into_iter().reduce(Access::and),
        }
    }

    /// For an output that its user goes on to edit. It gets a new file's permissions, but is no
    /// more open to others than the inputs are.
    pub fn as_limit(mut self) -> Self {
        self.access = self.access.map(|access| Access {
            mode: access.for_any_group() | OWNER,
            ..Access::NEW
        });
        self
    }

    pub(crate) fn contain(&self, file: &Metadata) -> bool {
        self.identities.contains(&identity(file))
    }

    /// The output's access. It is never more open than the file that it replaces.
    pub(crate) fn access(&self, replaced: Option<&Metadata>) -> Access {
        match (self.access, replaced) {
            (own, None) => own.unwrap_or(Access::NEW),
            (Some(own), Some(replaced)) => own.and(Access {
                mode: replaced.mode() | OWNER,
                ..Access::of(replaced)
            }),
            (None, Some(replaced)) => Access {
                owner: Some(replaced.uid()),
                ..Access::of(replaced)
            },
        }
    }
}

pub(crate) fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Who may read and write a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub mode: u32,
    owner: Option<u32>,
    /// Whom the group's bits are meant for. With none, the file is new and the umask applies.
    group: Option<u32>,
}

impl Access {
    const NEW: Self = Self {
        mode: READ_WRITE,
        owner: None,
        group: None,
    };
    pub const SECRET: Self = Self {
        mode: OWNER,
        ..Self::NEW
    };

    fn of(file: &Metadata) -> Self {
        Self {
            mode: file.mode() & READ_WRITE,
            owner: None,
            group: Some(file.gid()),
        }
    }

    fn and(self, other: Self) -> Self {
        let mode = match self.group == other.group {
            true => self.mode & other.mode,
            false => self.for_any_group() & other.for_any_group(),
        };
        Self { mode, ..self }
    }

    /// The mode with no more for the group than for everyone.
    pub fn for_any_group(self) -> u32 {
        self.mode & (!0o070 | self.mode << 3)
    }

    /// Completes a file that was created with [`Self::for_any_group`]. Some file systems have no
    /// owners or modes, and a failure leaves the file no more open than it should be.
    pub fn grant(self, file: &File) {
        if self.group.is_some() {
            let mode = match fchown(file, None, self.group) {
                Ok(()) => self.mode,
                Err(_) => self.for_any_group(),
            };
            let _ = file.set_permissions(Permissions::from_mode(mode));
            let _ = fchown(file, self.owner, None);
        }
    }
}
