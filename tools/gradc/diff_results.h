// The findings of a diff, as text, JSON and JUnit. `marked` is the device to name if it is a software one.
#pragma once

#include <string>
#include <vector>

#include "diagnose/diff.h"
#include "regression/junit.h"

namespace gradc::cli {

std::string format_diff(const diagnose::DiffResult& result, const DeviceInfo& marked);
std::string format_plain_verdict(const diagnose::DiffResult& result,
                                 const DeviceInfo& marked);  // Its end, with no colour.
Json diff_json(const diagnose::DiffResult& result, const DeviceInfo& marked);
// One case for each call, named after `graph`.
std::vector<regression::JunitCase> diff_junit(const diagnose::DiffResult& result, const DeviceInfo& marked,
                                              const std::string& graph, double seconds);

}  // namespace gradc::cli
