// Every exception as an Error, for the places that report one and go on.
#pragma once

#include <new>
#include <system_error>

#include "support/error.h"

namespace gradc {

// Call it inside a catch block.
inline Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::SystemFailure, "out of host memory"};
  } catch (const std::system_error& error) {
    return {ErrorKind::SystemFailure, error.what()};
  } catch (const std::exception& error) {
    return {ErrorKind::SystemFailure, std::string("internal error: ") + error.what()};
  }
}

}  // namespace gradc
