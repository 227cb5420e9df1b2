//! Perfetto schema.
