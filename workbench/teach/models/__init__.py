"""Works out each picture from a schedule: iteration spaces, footprints, a warp's requests and a simulated cache."""
