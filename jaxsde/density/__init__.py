"""The Fokker-Planck equation, as a jump process between the cells of a grid."""
