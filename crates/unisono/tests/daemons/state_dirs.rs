//! Who may use a state directory, and what a wiped one does to the election.
