//! Empty: building it builds its dependencies, which test programs are then compiled against.
