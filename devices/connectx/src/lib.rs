//! The Mellanox ConnectX family.
