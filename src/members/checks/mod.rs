//! Rules for members' settings, certificates and running state.
