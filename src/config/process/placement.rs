//! `cluster.placement`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    Ring,
    MultiProbe,
}

impl Placement {
    pub const ALL: [Self; 2] = [Self::Ring, Self::MultiProbe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::MultiProbe => "multi-probe",
        }
    }
}
