//! Made-up requests, sound and unsound, on a few paths.

use fastrand::Rng;
use milonga_objects::namespace::{Grant, Identity, Rights};
use milonga_zookeeper::protocol::{Put, op};

pub(super) const CREDENTIALS: [&str; 2] = ["ana:secret", "bo:other"];

pub(super) struct Requests {
    pub(super) random: Rng,
    pub(super) top: String,
    pub(super) create2_in_multi: bool,
}

impl Requests {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub(super) fn sound_path(&mut self) -> String {
        let depth = self.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 3]);
        let names = (0..depth).map(|_| self.pick(&["/a", "/a", "/a", "/é", "/é", "/a0000000002"]));
        let names: String = names.collect();
        format!("{}{names}", self.top)
    }

    fn path(&mut self) -> String {
        let path = self.sound_path();
        match self.random.u32(..40) {
            0 => path + self.pick(&["/", "//a", "/.", "/..", "/\0", "/\u{7f}", "/💃", "/..."]),
            1 => self.pick(&["a", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"]).into(),
            _ => path,
        }
    }

    fn data(&mut self) -> Option<Vec<u8>> {
        (!self.one_in(6)).then(|| (0..self.random.usize(..4)).map(|_| self.random.u8(..)).collect())
    }

    fn version(&mut self) -> i32 {
        self.pick(&[-1, -1, -1, -1, 0, 0, 1, 2])
    }

    fn acl(&mut self) -> Vec<Grant> {
        if !self.one_in(4) {
            return Grant::open();
        }
        let grant = |this: &mut Self| {
            let named = |scheme: &str, id: &str| Identity { scheme: scheme.into(), id: id.into() };
            let to = match this.random.u32(..16) {
                0..4 => Identity::anyone(),
                4..7 => Identity::creator(),
                7..11 => Identity::digest(this.pick(&CREDENTIALS)),
                11..15 => named("ip", this.pick(&["127.0.0.0/8", "127.0.0.0/8", "10.0.0.1"])),
                _ => {
                    let unsound = [
                        ("ip", "1.2.3"),
                        ("ip", "1.2.3.4/33"),
                        ("digest", "x"),
                        ("world", "x"),
                        ("x", ""),
                    ];
                    let (scheme, id) = this.pick(&unsound);
                    named(scheme, id)
                }
            };
            Grant { rights: Rights(this.pick(&[31, 31, 31, 30, 29, 27, 23, 15, 1])), to }
        };
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 3])).map(|_| grant(self)).collect()
    }

    /// The code of a change that a `multi` can have, whose body it appends.
    fn change(&mut self, out: &mut Vec<u8>) -> i32 {
        let path = self.path();
        out.text(&path);
        match self.random.u32(..10) {
            0..3 if path != self.top => {
                out.int(self.version());
                op::DELETE
            }
            0..5 => {
                out.buffer(self.data().as_deref()).int(self.version());
                op::SET_DATA
            }
            _ => {
                let flags = self.pick(&[0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6]);
                out.buffer(self.data().as_deref()).acl(&self.acl()).int(flags);
                match flags {
                    4 => op::CREATE_CONTAINER,
                    5 | 6 => {
                        out.long(self.pick(&[86_400_000, 86_400_000, 86_400_000, 0]));
                        op::CREATE_TTL
                    }
                    _ => self.pick(&[op::CREATE, op::CREATE2]),
                }
            }
        }
    }

    fn steps(&mut self, out: &mut Vec<u8>, mut step: impl FnMut(&mut Self, &mut Vec<u8>) -> i32) {
        for _ in 0..self.pick(&[0, 1, 2, 2, 2, 3, 4]) {
            let mut body = Vec::new();
            out.int(step(self, &mut body)).flag(false).int(-1).extend(body);
        }
        out.int(-1).flag(true).int(-1);
    }

    /// A code and a body. ZooKeeper 3.8 keeps one kind of watch for each path of a connection, so a
    /// connection has either the `lasting` kinds, one for each path, or the others.
    pub(super) fn next(&mut self, lasting: bool) -> (i32, Vec<u8>) {
        let (mut body, path) = (Vec::new(), self.path());
        let (out, watch) = (&mut body, !lasting && self.random.bool());
        let code = match self.random.u32(..32) {
            0..12 => self.change(out),
            12..15 => {
                self.steps(out, |this, out| match this.one_in(4) {
                    true => (out.text(&this.path()).int(this.version()), op::CHECK).1,
                    false => match this.change(out) {
                        op::CREATE2 if !this.create2_in_multi => op::CREATE,
                        code => code,
                    },
                });
                op::MULTI
            }
            15 => {
                self.steps(out, |this, out| {
                    out.text(&this.path()).flag(false);
                    this.pick(&[op::GET_DATA, op::GET_CHILDREN])
                });
                op::MULTI_READ
            }
            16 if path.len() > self.top.len() && path.starts_with(&self.top) => {
                out.text(&path).acl(&self.acl()).int(self.version());
                op::SET_ACL
            }
            17..20 => {
                out.text(&path);
                let code = self.pick(&[
                    op::GET_ACL,
                    op::GET_ACL,
                    op::GET_ALL_CHILDREN_NUMBER,
                    op::GET_EPHEMERALS,
                    op::SYNC,
                ]);
                // ZooKeeper garbles such a character when `sync` sends its path back.
                if code == op::SYNC && path.contains('💃') { op::GET_ACL } else { code }
            }
            20 => op::WHO_AM_I,
            21 => {
                out.text(&self.sound_path()).int(if lasting { 3 } else { self.random.i32(1..=3) });
                // Not `checkWatches`, for which ZooKeeper 3.8 counts other connections' watches.
                op::REMOVE_WATCHES
            }
            22 | 23 if lasting => {
                let path = self.sound_path();
                out.text(&path).int(path.ends_with('a').into());
                op::ADD_WATCH
            }
            _ => {
                out.text(&path).flag(watch);
                self.pick(&[op::EXISTS, op::GET_DATA, op::GET_CHILDREN, op::GET_CHILDREN2])
            }
        };
        (code, body)
    }
}
