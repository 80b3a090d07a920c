#include "tdeoutput/pg_tde/core/options.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <nlohmann/json.hpp>

namespace tde::pg_tde {

Option parse_option(const Provider& provider, const char* name, Presence presence)
{
    using nlohmann::json;
    try {
        const json option = json::parse(provider.options).value(name, json());
        if (option.is_null() && presence == Presence::optional)
            return {};
        if (option.is_number())
            return {Option::value, option.dump()};
        if (!option.is_object())
            return {Option::value, option.get<std::string>()};
        if (option.at("type") == "file")
            return {Option::file, option.at("path").get<std::string>()};
        return {Option::url, option.at("url").get<std::string>()};
    } catch (const json::exception&) {
        // The library's message quotes the options, which may hold a token.
        throw Error(Cause::source_damaged, "The options of key provider " +
                                               in_quotes(provider.name) + " have no valid " +
                                               in_quotes(name) + ".");
    }
}

std::string_view option_value_in(ConstBytes content)
{
    constexpr std::size_t max_size = 1024;
    const std::string_view value = c_string_in(content).substr(0, max_size);
    return value.substr(0, value.find_first_of(" \t\r\n"));
}

} // namespace tde::pg_tde
