// What the library learns from the CP2K that has loaded it.
#pragma once

#include <string>

namespace ewald::cp2k {

/// As in "2024.2". Empty if the program does not tell, and so is no CP2K.
std::string host_release();

/// Throws InputError for a release whose grid interface is not known to be Ewald's.
void require_known_release(const std::string& release);

/// Whether the input has &GLOBAL/&GRID VALIDATE.
bool host_wants_validation();

}  // namespace ewald::cp2k
