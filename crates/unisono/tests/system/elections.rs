//! Elections among real daemons that lose their state.
