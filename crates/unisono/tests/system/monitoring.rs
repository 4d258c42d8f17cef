//! Metrics, `top` and `report` under the tools that read them.
