// Finds our values among theirs. It walks the network, and goes on from their value wherever it finds one, so that a
// fault spoils only the likeness of the next value and not of all the rest.
#pragma once

#include "against/pairing.h"

namespace gradc::against {

// Matches the units from `first` on: either the whole forward pass, or the whole backward one.
void match_values(Pairing& pairing, UnitId first, bool are_they_quantised);

}  // namespace gradc::against
