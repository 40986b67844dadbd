#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "drivers/cli/run.hpp"

namespace ewald::simulate {

/// A name for each case's outputs: the file's own stem if those differ, else its path below the folder that all share.
/// Throws InputError if two are still the same.
std::vector<std::string> output_names(const std::vector<std::string>& case_files);

/// Runs the cases as one stream, writing NAME.h5 and NAME.png into the folders that are not empty. A case that is
/// refused is reported and does not stop the others. At the end, any refusal makes this throw InputError.
void simulate_many(cli::Run& run, const std::filesystem::path& result_folder,
                   const std::filesystem::path& picture_folder);

}  // namespace ewald::simulate
