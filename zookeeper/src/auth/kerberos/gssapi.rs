//! The accepting side of MIT's GSSAPI library (RFC 2744). Any call may block.
//!
//! Each thing that the library allocates has an owner here, which releases it once. Every call gets
//! live references for what it needs, and null for the outputs that the RFC makes optional.

#![expect(unsafe_code, reason = "no safe binding lets its caller name the keytab")]

use std::ffi::{CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use super::KerberosError;

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const FOR_EVER: u32 = u32::MAX;
const TO_ACCEPT: c_int = 2;
const ANONYMOUS: u32 = 64;
const MAJOR_STATUS: c_int = 1;
const MINOR_STATUS: c_int = 2;

/// One of the library's own objects, or null.
type Handle = *mut c_void;

/// Bytes that the library only reads.
#[repr(C)]
struct Input<'a>(usize, *const u8, PhantomData<&'a [u8]>);

/// Bytes that the library has allocated.
#[repr(C)]
struct Output(usize, *mut u8);

#[repr(transparent)]
struct Name(Handle);

/// Pairs of a key and a value.
#[repr(C)]
struct Store(u32, *const [*const c_char; 2]);

#[link(name = "gssapi_krb5")]
unsafe extern "C" {
    safe static GSS_KRB5_NT_PRINCIPAL_NAME: Handle;
    safe static gss_mech_krb5: Handle;
    safe static gss_mech_set_krb5_both: Handle;

    fn gss_import_name(minor: &mut u32, text: &Input, kind: Handle, name: &mut Name) -> u32;
    fn gss_canonicalize_name(
        minor: &mut u32,
        name: Handle,
        mechanism: Handle,
        full: &mut Name,
    ) -> u32;
    fn gss_display_name(minor: &mut u32, name: Handle, text: &mut Output, kind: *mut Handle)
    -> u32;
    fn gss_display_status(
        minor: &mut u32,
        status: u32,
        kind: c_int,
        mechanism: Handle,
        part: &mut u32,
        text: &mut Output,
    ) -> u32;
    fn gss_acquire_cred_from(
        minor: &mut u32,
        name: Handle,
        seconds: u32,
        mechanisms: Handle,
        usage: c_int,
        store: &Store,
        credential: &mut Handle,
        actual_mechanisms: *mut Handle,
        actual_seconds: *mut u32,
    ) -> u32;
    fn gss_accept_sec_context(
        minor: &mut u32,
        context: &mut Handle,
        credential: Handle,
        token: &Input,
        channel_bindings: *const c_void,
        client: &mut Name,
        mechanism: *mut Handle,
        reply: &mut Output,
        flags: &mut u32,
        seconds: *mut u32,
        delegated: *mut Handle,
    ) -> u32;
    fn gss_wrap(
        minor: &mut u32,
        context: Handle,
        encrypt: c_int,
        quality: u32,
        message: &Input,
        was_encrypted: *mut c_int,
        token: &mut Output,
    ) -> u32;
    fn gss_unwrap(
        minor: &mut u32,
        context: Handle,
        token: &Input,
        message: &mut Output,
        was_encrypted: *mut c_int,
        quality: *mut u32,
    ) -> u32;
    fn gss_release_buffer(minor: &mut u32, buffer: &mut Output) -> u32;
    fn gss_release_name(minor: &mut u32, name: &mut Handle) -> u32;
    fn gss_release_cred(minor: &mut u32, credential: &mut Handle) -> u32;
    fn gss_delete_sec_context(minor: &mut u32, context: &mut Handle, token: *mut Output) -> u32;
}

/// Makes a call that must complete.
fn call(function: impl FnOnce(&mut u32) -> u32) -> Result<(), KerberosError> {
    let mut minor = 0;
    match function(&mut minor) {
        COMPLETE => Ok(()),
        major => Err(explain(major, minor)),
    }
}

/// The library keeps the details of a failure for the thread that met it.
fn explain(major: u32, minor: u32) -> KerberosError {
    let (status, kind) = if minor == 0 { (major, MAJOR_STATUS) } else { (minor, MINOR_STATUS) };
    let mut text = Output::EMPTY;
    // SAFETY: any status can be asked about, and a null mechanism is the default one.
    unsafe { gss_display_status(&mut 0, status, kind, null_mut(), &mut 0, &mut text) };
    // It can quote names from a client's ticket.
    KerberosError(String::from_utf8_lossy(text.bytes()).replace(char::is_control, " "))
}

impl<'a> Input<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.len(), bytes.as_ptr(), PhantomData)
    }
}

impl Output {
    const EMPTY: Self = Self(0, null_mut());

    fn bytes(&self) -> &[u8] {
        if self.1.is_null() {
            return &[];
        }
        // SAFETY: the library has put that many bytes there, and they stay until this is dropped.
        unsafe { std::slice::from_raw_parts(self.1, self.0) }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: it is empty, or the library's and not yet released.
        unsafe { gss_release_buffer(&mut 0, self) };
    }
}

impl Name {
    const NONE: Self = Self(null_mut());

    /// A principal, in the default realm if it names none. Nothing is looked up.
    fn of(principal: &str) -> Result<Self, KerberosError> {
        let (text, mut name, mut full) = (Input::of(principal.as_bytes()), Self::NONE, Self::NONE);
        // SAFETY: the kind is the library's own constant, and the text is copied.
        call(|minor| unsafe {
            gss_import_name(minor, &text, GSS_KRB5_NT_PRINCIPAL_NAME, &mut name)
        })?;
        // SAFETY: the name has just been made, and the mechanism is the library's own constant.
        call(|minor| unsafe { gss_canonicalize_name(minor, name.0, gss_mech_krb5, &mut full) })?;
        Ok(full)
    }

    fn text(&self) -> Result<String, KerberosError> {
        let mut text = Output::EMPTY;
        // SAFETY: the name is live, or null, which the library refuses.
        call(|minor| unsafe { gss_display_name(minor, self.0, &mut text, null_mut()) })?;
        String::from_utf8(text.bytes().into())
            .map_err(|_| KerberosError("the principal's name is not UTF-8".into()))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        // SAFETY: it is null, or the library's and not yet released.
        unsafe { gss_release_name(&mut 0, &mut self.0) };
    }
}

/// The server's side of one login.
pub(in crate::auth) struct Context {
    credential: Handle,
    context: Handle,
}

// SAFETY: the library lets any thread use these, one at a time, and nothing else refers to them.
unsafe impl Send for Context {}

impl Context {
    /// One that accepts tickets for this principal, or else for any that the keytab has.
    pub(super) fn new(keytab: &Path, principal: Option<&str>) -> Result<Self, KerberosError> {
        let name = principal.map_or(Ok(Name::NONE), Name::of)?;
        let keytab = CString::new([b"FILE:", keytab.as_os_str().as_bytes()].concat());
        let keytab = keytab.map_err(|error| KerberosError(error.to_string()))?;
        let pair = [c"keytab".as_ptr(), keytab.as_ptr()];
        let mut new = Self { credential: null_mut(), context: null_mut() };
        // SAFETY: the name is live or null, and the store's one pair of strings outlasts the call.
        call(|minor| unsafe {
            gss_acquire_cred_from(
                minor,
                name.0,
                FOR_EVER,
                gss_mech_set_krb5_both,
                TO_ACCEPT,
                &Store(1, &pair),
                &mut new.credential,
                null_mut(),
                null_mut(),
            )
        })?;
        Ok(new)
    }

    /// Takes a client's token. Gives its principal, once that is known, and a token for it.
    pub(super) fn accept(
        &mut self,
        token: &[u8],
    ) -> Result<(Option<String>, Vec<u8>), KerberosError> {
        let (mut client, mut reply, mut flags, mut minor) = (Name::NONE, Output::EMPTY, 0, 0);
        // SAFETY: the credential is live, and the context is null or what the last call left.
        let major = unsafe {
            gss_accept_sec_context(
                &mut minor,
                &mut self.context,
                self.credential,
                &Input::of(token),
                null(),
                &mut client,
                null_mut(),
                &mut reply,
                &mut flags,
                null_mut(),
                null_mut(),
            )
        };
        match major {
            CONTINUE_NEEDED => Ok((None, reply.bytes().into())),
            COMPLETE if flags & ANONYMOUS != 0 => {
                Err(KerberosError("its ticket is anonymous".into()))
            }
            COMPLETE => Ok((Some(client.text()?), reply.bytes().into())),
            _ => Err(explain(major, minor)),
        }
    }

    /// Signs a message.
    pub(super) fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, KerberosError> {
        let (message, mut token) = (Input::of(message), Output::EMPTY);
        // SAFETY: the context is live, or null, which the library refuses.
        call(|minor| unsafe {
            gss_wrap(minor, self.context, 0, 0, &message, null_mut(), &mut token)
        })?;
        Ok(token.bytes().into())
    }

    /// The message that the client has signed.
    pub(super) fn unwrap(&mut self, token: &[u8]) -> Result<Vec<u8>, KerberosError> {
        let (token, mut message) = (Input::of(token), Output::EMPTY);
        // SAFETY: the context is live, or null, which the library refuses.
        call(|minor| unsafe {
            gss_unwrap(minor, self.context, &token, &mut message, null_mut(), null_mut())
        })?;
        Ok(message.bytes().into())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: each is null, or the library's and not yet released.
        unsafe {
            gss_delete_sec_context(&mut 0, &mut self.context, null_mut());
            gss_release_cred(&mut 0, &mut self.credential);
        }
    }
}

/// The realm that the library gives a name that has none.
pub(super) fn default_realm() -> Option<String> {
    Some(Name::of("any").ok()?.text().ok()?.split_once('@')?.1.into())
}
