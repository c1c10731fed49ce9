#include "lib/model/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/describe/enum_from_string.hpp>
#include <boost/json/parser.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <charconv>
#include <iterator>
#include <span>
#include <stdexcept>

#include "lib/model/fault.h"
#include "lib/model/fields.h"
#include "lib/model/unknown_names.h"

namespace ncclwatch::model {
namespace {

namespace json = boost::json;
using Environment = std::map<std::string, std::string>;

template <typename T>
concept Number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

// It appends to the text at once. A tree of a large hang's operations is slow to build and to free.
struct Writer {
  Duration wall_offset;
  std::string text;

  template <typename T>
  void write(const T& plain) {
    if constexpr (std::is_integral_v<T>) {
      fmt::format_to(std::back_inserter(text), "{}", plain);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      text += json::serialize(json::string_view(plain));
    } else {
      text += json::serialize(json::value(plain));
    }
  }
  void write(CommId id) { write(to_string(id)); }
  void write(Duration duration) { write(format_duration(duration)); }
  void write(Time time) { write(format_timestamp(time, wall_offset)); }
  void write(const Environment& variables) {
    text += '{';
    for (const auto& [name, value] : variables) {
      separate().write(name);
      text += ':';
      write(value);
    }
    text += '}';
  }
  template <HasTextForm T>
  void write(const T& value) {
    write(to_string(value));
  }
  template <Named T>
  void write(const T& value) {
    write(name_of(value));
  }
  template <typename T>
  void write(const std::optional<T>& value) {
    if (value) return write(*value);
    text += "null";
  }
  template <typename T>
  void write(const std::vector<T>& values) {
    text += '[';
    for (const T& value : values) separate().write(value);
    text += ']';
  }
  template <Record T>
  void write(const T& record) {
    text += '{';
    write_members(record);
    text += '}';
  }
  // {"NameOfStruct": {its fields}}
  template <Variant T>
  void write(const T& variant) {
    text += '{';
    for_each_alternative<T>([&](std::string_view name, auto index) {
      if (variant.index() == index) key(name).write(std::get<index>(variant));
    });
    text += '}';
  }

  template <Record T>
  void write_members(const T& record, std::span<const std::string_view> except = {}) {
    for_each_member<T>([&](auto member) {
      if (std::ranges::count(except, member.name) == 0) key(member.name).write(record.*member.pointer);
    });
  }
  // An identifier, which needs no escapes.
  Writer& key(std::string_view name) {
    separate().text.append(1, '"').append(name).append("\":");
    return *this;
  }
  Writer& separate() {
    if (text.back() != '{' && text.back() != '[') text += ',';
    return *this;
  }
};

bool is_size(std::string_view field) {
  return field == "size" || field == "world_size" || field == "nodes";
}

// Boost.JSON's own conversion of described types refuses unknown and missing fields, which would
// keep releases from reading each other's files.
struct Reader {
  const json::value& value;
  std::string path;

  [[noreturn]] void refuse(std::string_view wanted) const {
    throw std::runtime_error(fmt::format("{} is not {}", path.empty() ? "its content" : path, wanted));
  }
  template <typename Found>
  const auto& require(const Found& found, std::string_view wanted) const {
    if (!found) refuse(wanted);
    return *found;
  }
  std::string text() const { return std::string(require(value.if_string(), "text")); }

  void read(bool& flag) const { flag = require(value.if_bool(), "true or false"); }
  void read(std::string& string) const { string = text(); }
  void read(Duration& duration) const { duration = require(parse_duration(text()), "a duration"); }
  void read(Time& time) const {
    time = require(parse_timestamp(text()), "a UTC time like 2026-12-25T03:07:12Z");
  }
  void read(CommId& id) const {
    const std::string digits = text();
    const char* end = digits.data() + digits.size();
    std::uint64_t number = 0;
    if (std::from_chars(digits.data(), end, number, 16).ptr != end) refuse("hexadecimal");
    id = CommId{number};
  }
  void read(Environment& variables) const {
    for (const auto& entry : require(value.if_object(), "an object")) {
      const std::string name(entry.key());
      Reader{entry.value(), path + "." + name}.read(variables[name]);
    }
  }
  template <Number T>
  void read(T& number) const {
    json::error_code error;
    number = value.to_number<T>(error);
    if (error) refuse("a number in range");
  }
  template <HasTextForm T>
  void read(T& parsed) const {
    parsed = T::from_text(text());
  }
  template <Named T>
  void read(T& named) const {
    if (!boost::describe::enum_from_string(text().c_str(), named)) named = if_unknown(named);
  }
  template <typename T>
  void read(std::optional<T>& optional) const {
    if (!value.is_null()) read(optional.emplace());
  }
  template <typename T>
  void read(std::vector<T>& values) const {
    for (const json::value& element : require(value.if_array(), "a list")) {
      const Reader reader{element, fmt::format("{}[{}]", path, values.size())};
      reader.read(values.emplace_back());
    }
  }
  template <Record T>
  void read(T& record) const {
    const json::object& object = require(value.if_object(), "an object");
    for_each_member<T>([&](auto member) {
      if (const json::value* field = object.if_contains(member.name)) {
        const Reader reader{*field, path.empty() ? member.name : path + "." + member.name};
        reader.read(record.*member.pointer);
        if (field->is_number() && is_size(member.name) && field->to_number<double>() < 0)
          reader.refuse("a size");
      }
    });
  }
  template <Variant T>
  void read(T& variant) const {
    const json::object& object = require(value.if_object(), "an object");
    variant = T();
    for_each_alternative<T>([&](std::string_view name, auto index) {
      if (const json::value* held = object.if_contains(name))
        Reader{*held, fmt::format("{}.{}", path, name)}.read(variant.template emplace<index>());
    });
  }
};

// What the file says of a verdict, in place of the members below. Hooks and older readers rely on it.
struct PlainVerdict : Words {
  std::vector<std::string> notes;
  std::vector<int> culprits;
  std::vector<std::string> missing_nodes;
  bool no_rank_at_fault = false;
  bool culprit_elsewhere = false;
  FaultOwner fault = FaultOwner::unknown;
  std::optional<blame::Network> network_fault;
};
BOOST_DESCRIBE_STRUCT(PlainVerdict, (Words),
                      (notes, culprits, missing_nodes, no_rank_at_fault, culprit_elsewhere, fault,
                       network_fault))

constexpr std::array<std::string_view, 3> kReplacedMembers{"blame", "notes", "recorded"};

Blame blame_in(const PlainVerdict& plain) {
  if (plain.network_fault) return *plain.network_fault;
  if (plain.no_rank_at_fault) return blame::Nobody{plain.culprits};
  if (!plain.culprits.empty()) return blame::Ranks{plain.culprits};
  if (!plain.missing_nodes.empty()) return blame::Nodes{plain.missing_nodes};
  return plain.culprit_elsewhere ? Blame(blame::Elsewhere{}) : blame::NotKnown{};
}

json::value parse_document(std::string_view text) {
  if (text.empty()) throw std::runtime_error("it is empty");
  json::parser parser;
  json::error_code error;
  const std::string_view good = text.substr(0, parser.write(text, error));
  if (error) {
    throw std::runtime_error(fmt::format("it is not JSON in UTF-8: {} at line {}, column {}", error.message(),
                                         1 + std::ranges::count(good, '\n'), good.size() - good.rfind('\n')));
  }
  return parser.release();
}

void require_known_schema(const json::value& document) {
  const json::object& object = Reader{document, ""}.require(document.if_object(), "an object");
  for (const char* field : {"schema", "id", "verdict", "ranks"}) {
    if (!object.contains(field)) {
      throw std::runtime_error(fmt::format("it is no incident: the field \"{}\" is missing", field));
    }
  }
  int schema = 0;
  Reader{object.at("schema"), "schema"}.read(schema);
  if (schema > kIncidentSchema) {
    throw std::runtime_error(fmt::format(
        "it has schema {}, and this release reads up to {}; upgrade ncclwatch", schema, kIncidentSchema));
  }
}

}  // namespace

std::string to_json(const Incident& incident, const Words& words, const std::vector<std::string>& notes) {
  const Verdict& verdict = incident.verdict;
  const auto* network = std::get_if<blame::Network>(&verdict.blame);
  const PlainVerdict plain{words,
                           notes,
                           verdict.culprits(),
                           verdict.missing_nodes(),
                           verdict.blames<blame::Nobody>() || network != nullptr,
                           verdict.blames<blame::Elsewhere>(),
                           fault_of(verdict),
                           network != nullptr ? std::optional(*network) : std::nullopt};
  Writer writer{incident.wall_offset, "{"};
  writer.key("schema").write(kIncidentSchema);
  for_each_member<Incident>([&](auto member) {
    const auto& value = incident.*member.pointer;
    writer.key(member.name);
    if constexpr (std::is_same_v<decltype(value), const Verdict&>) {
      writer.text += '{';
      writer.write_members(verdict, kReplacedMembers);
      writer.write_members(plain);
      writer.text += '}';
    } else {
      writer.write(value);
    }
  });
  return std::move(writer.text += '}');
}

Incident incident_from_json(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  json::value document = parse_document(text);
  require_known_schema(document);

  PlainVerdict plain;
  Reader{document.at("verdict"), "verdict"}.read(plain);
  json::object& stored = document.at("verdict").as_object();
  for (const std::string_view member : kReplacedMembers) stored.erase(member);

  Incident incident;
  Reader{document, ""}.read(incident);
  Verdict& verdict = incident.verdict;
  verdict.blame = blame_in(plain);
  verdict.recorded = static_cast<const Words&>(plain);
  for (std::string& line : plain.notes) verdict.notes.emplace_back(note::Recorded{std::move(line)});
  // Release 0.3.0 did not store whether it had folded parties.
  if (!stored.contains("cause") && incident.job_wide && verdict.waiting.size() == kMaxSharedParties)
    verdict.waiting.back().is_remainder = true;
  std::ranges::sort(incident.ranks, {}, &Rank::rank);
  if (!document.as_object().contains("judged_at")) incident.judged_at = incident.captured_at;
  return incident;
}

}  // namespace ncclwatch::model
