//! What commands may replace, and what they may show.
