#include "runtime/io/runs/node_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

using replay::Node;

struct Key {
  const char* name;
  double least, most;
  double unit = 1;
  double Node::*amount = nullptr;
  int Node::*count = nullptr;
};

constexpr Key keys[] = {
    {.name = "cores", .least = 1, .most = replay::max_cores, .count = &Node::cores},
    {.name = "gpus", .least = 0, .most = replay::max_gpus, .count = &Node::gpus},
    {"gpu_memory_GiB", 0.01, 1e4, 1 << 30, &Node::gpu_bytes},
    {"to_gpu_GB_per_s", 1e-3, 1e6, 1e9, &Node::to_gpu},
    {"from_gpu_GB_per_s", 1e-3, 1e6, 1e9, &Node::from_gpu},
    {"between_gpus_GB_per_s", 0, 1e6, 1e9, &Node::between_gpus},
    {"all_links_GB_per_s", 0, 1e6, 1e9, &Node::all_links},
    {"link_latency_us", 0, 1e6, 1e-6, &Node::link_latency},
    {"task_overhead_us", 0, 1e6, 1e-6, &Node::task_overhead},
    {"core_speed", 1e-3, 1e3, 1, &Node::core_speed},
    {"gpu_speed", 1e-3, 1e3, 1, &Node::gpu_speed},
};

constexpr char shares_key[] = "gpu_shares";

void set_shares(Node& node, const nlohmann::json& json) {
  const auto is_share = [](const nlohmann::json& each) { return each.is_number() && each >= 1e-3 && each <= 1; };
  if (!json.is_array() || json.size() > node.gpu_shares.size() || !std::all_of(json.begin(), json.end(), is_share)) {
    throw InputError(fmt::format("{} must list up to {} numbers from 0.001 to 1", shares_key, node.gpu_shares.size()));
  }
  std::copy(json.begin(), json.end(), node.gpu_shares.begin());
}

void set(Node& node, const std::string& name, const nlohmann::json& json) {
  if (folded(name) == folded(shares_key)) return set_shares(node, json);
  const Key* const key = std::ranges::find_if(keys, [&](const Key& each) { return folded(each.name) == folded(name); });
  if (key == std::end(keys)) {
    std::vector<std::string> names{shares_key};
    for (const Key& each : keys) names.emplace_back(each.name);
    throw InputError(fmt::format("unknown key '{}'{}", name, suggestion(name, names)));
  }
  const double value = json.is_number() ? json.get<double>() : -1;
  if (value < key->least || value > key->most || (key->count != nullptr && value != std::floor(value))) {
    throw InputError(fmt::format("{} is {}, but must be a {}number from {:g} to {:g}", name,
                                 json.is_structured() ? json.type_name() : json.dump(),
                                 key->count != nullptr ? "whole " : "", key->least, key->most));
  }
  if (key->count != nullptr) {
    node.*key->count = static_cast<int>(value);
  } else {
    node.*key->amount = value * key->unit;
  }
}

}  // namespace

void read_node(const std::filesystem::path& file, Node& node) {
  const std::string text = plain_text(io::read_decompressed(file, 1 << 16));
  try {
    const nlohmann::json json = nlohmann::json::parse(text, nullptr, true, true);
    if (!json.is_object() || json.value("version", nlohmann::json(1)) != 1) {
      throw InputError("this is no description of a node, of version 1");
    }
    for (const auto& [name, value] : json.items()) {
      if (name != "version") set(node, name, value);
    }
  } catch (const nlohmann::json::exception& error) {
    throw InputError(fmt::format("{}: {}", file.string(), std::strchr(error.what(), ' ') + 1));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

void write_node(std::ostream& out, const Node& node) {
  out << "{\n  \"version\": 1";
  for (const Key& key : keys) {
    const double value = key.count != nullptr ? node.*key.count : node.*key.amount / key.unit;
    out << fmt::format(",\n  \"{}\": {:.6g}", key.name, std::clamp(value, key.least, key.most));
  }
  out << fmt::format(",\n  \"{}\": {}\n}}\n", shares_key, nlohmann::json(node.gpu_shares).dump());
}

}  // namespace ewald::io
