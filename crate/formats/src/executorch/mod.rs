//! ExecuTorch's programs and dumps. Its ETRecords are PyTorch programs, and are read as such.

pub mod etdump;
pub mod pte;
mod scalar_type;
