//! One-way delay and loss on the test network.
