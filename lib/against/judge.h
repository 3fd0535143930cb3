// From matched values to a verdict on each, and to the node at fault.
#pragma once

#include "against/findings.h"
#include "against/pairing.h"
#include "against/suspects.h"

namespace gradc::against {

// What is known of how the two sides compute, beyond what their values show.
struct Circumstances {
  bool are_they_quantised = false;
  bool have_they_half_weights = false;
  bool do_results_agree = false;
  MatmulPrecision our_products = MatmulPrecision::F32;
  TheirWeights their_weights{};
};

// Fills in `values`, `fault` and any notes. Quantisation is a fault here, whatever it does to the results.
void judge_matches(Pairing& pairing, const Circumstances& circumstances, Findings& findings);

}  // namespace gradc::against
