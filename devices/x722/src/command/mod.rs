//! The two command channels: the LAN driver's admin queue, and the RDMA driver's control QP.

pub mod admin;
pub mod cqp;
