#include "runtime/io/runs/settings_file.hpp"

#include <fmt/core.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "codelets/core/error.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

constexpr std::size_t max_bytes = 4096;

nlohmann::json read_object(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(max_bytes + 1, '\0');
  text.resize(stream.read(text.data(), max_bytes + 1).gcount());
  if (!stream.is_open() || stream.bad()) throw InputError(std::strerror(errno));
  if (text.size() > max_bytes) throw InputError(fmt::format("a settings file has at most {} bytes", max_bytes));
  nlohmann::json settings = nlohmann::json::parse(text, nullptr, true, true);
  if (!settings.is_object() || settings.value("version", nlohmann::json()) != 1) {
    throw InputError("this is no settings file of version 1");
  }
  return settings;
}

int count_of(const std::string& key, const nlohmann::json& value) {
  if (value.is_number_unsigned() && value <= 1 << 30) return value.get<int>();
  throw InputError(fmt::format("{} is {}, but must be a whole number", key, value.dump()));
}

void fill(const std::string& key, const nlohmann::json& value, EngineOptions& options) {
  if (key == "cpus" || key == "gpus") {
    std::optional<int>& workers = key == "cpus" ? options.cpus : options.gpus;
    workers = workers.value_or(count_of(key, value));
  } else if (key == "grain") {
    if (const int grain = count_of(key, value); options.grain == 0) options.grain = grain;
  } else if (key == "sched") {
    if (!value.is_string()) throw InputError(fmt::format("sched is {}, but must be a policy's name", value.dump()));
    if (options.sched.empty()) options.sched = value.get<std::string>();
  } else if (key != "version") {
    const std::string known[] = {"cpus", "gpus", "grain", "sched"};
    throw InputError(fmt::format("unknown key '{}'{}", key, suggestion(key, known)));
  }
}

}  // namespace

void fill_from_settings(const std::filesystem::path& file, EngineOptions& options) {
  try {
    const nlohmann::json settings = read_object(file);
    for (const auto& [key, value] : settings.items()) {
      if (!value.is_null()) fill(key, value, options);
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError(fmt::format("{}: {}", file.string(), std::strchr(error.what(), ' ') + 1));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace ewald::io
