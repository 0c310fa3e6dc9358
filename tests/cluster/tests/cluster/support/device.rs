//! Block devices.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use nix::unistd::geteuid;

/// Gives the output of a program that is run as root.
fn as_root(arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(if geteuid().is_root() { "env" } else { "sudo" });
    command.args((!geteuid().is_root()).then_some("--non-interactive")).args(arguments);
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let output = command.env("PATH", path).output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().into();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Detached when it is dropped, or as soon after as its last user closes it.
pub(crate) struct LoopDevice(pub(crate) String);

impl LoopDevice {
    pub(crate) fn attach(image: &Path, owner: u32) -> Self {
        Self::with_size(image, 64 << 20, owner)
    }

    pub(crate) fn with_size(image: &Path, size: u64, owner: u32) -> Self {
        File::create(image).unwrap().set_len(size).unwrap();
        let attached = as_root(&["losetup", "--find", "--show", image.to_str().unwrap()]);
        let device = Self(attached.unwrap_or_else(|cause| {
            panic!(
                "cannot get a loop device ({cause}); run the tests as root or with passwordless \
                 sudo, where losetup is installed and /dev/loop-control exists"
            )
        }));
        as_root(&["chown", &owner.to_string(), &device.0]).unwrap();
        device
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        for step in [["chown", "0", &self.0], ["losetup", "--detach", &self.0]] {
            as_root(&step).map(drop).unwrap_or_else(|cause| eprintln!("{step:?}: {cause}"));
        }
    }
}
