//! Loads a C library at run time.

/// Declares a table of a library's functions, from their names and C prototypes.
macro_rules! library {
    ($table:ident { $($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        /// The exported functions. They stay valid for good, as the library is never unloaded.
        #[derive(Clone, Copy)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            pub fn load(path: &std::path::Path) -> Result<Self, libloading::Error> {
                let flags = libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE;
                // SAFETY: the operator vouches that the path names this library, whose constructors
                // are harmless. Each type is the function's prototype in the library's header.
                unsafe {
                    let library = libloading::os::unix::Library::open(Some(path), flags)?;
                    Ok(Self { $($name: *library.get(concat!(stringify!($name), "\0").as_bytes())?,)* })
                }
            }
        }
    };
}
pub(crate) use library;
