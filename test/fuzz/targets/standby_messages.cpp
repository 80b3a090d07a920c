// What a primary and its standbys tell each other, against plain models.

#include "tdeoutput/core/formats/standby_messages.hpp"

#include "../cursor.hpp"

#include <limits>
#include <string>

namespace tde::fuzz {
namespace {

using Line = std::pair<char, std::string>;

void examine_question(ConstBytes message)
{
    const std::optional<KeyQuestion> question = KeyQuestion::parse(message);
    require(question.has_value() ==
                (message.size() >= 16 && message.size() <= 16 + sizeof(KeyQuestion::row)),
            "a question is refused only for its size");
    if (!question)
        return;
    Cursor bytes(message);
    require(question->header.number == bytes.number(8) &&
                question->header.database == bytes.number(4),
            "its header reads as in the model");
    bytes.align(8);
    if (const std::optional<KeyRecord> record = question->principal())
        require(Seed().rest(record->bytes()).rest(bytes_of(record->locator())).bytes ==
                    bytes.rest(),
                "its record is the rest of it");
}

std::uint64_t model_number(std::string_view digits, std::uint64_t limit)
{
    std::uint64_t number = 0;
    refuse_unless(!digits.empty());
    for (const char digit : digits) {
        refuse_unless(digit >= '0' && digit <= '9' && number <= (limit - (digit - '0')) / 10);
        number = number * 10 + (digit - '0');
    }
    return number;
}

void examine_answer(std::string_view text)
{
    const auto expected = verdict_of([&] {
        const std::size_t middle = text.find('_');
        refuse_unless(middle != std::string_view::npos);
        return std::pair(
            model_number(text.substr(0, middle), std::numeric_limits<std::uint64_t>::max()),
            model_number(text.substr(middle + 1), std::numeric_limits<unsigned>::max()));
    });
    const std::optional<KeyAnswer> answer = KeyAnswer::parse(text);
    require(answer.has_value() == expected.has_value(), "an answer is two numbers");
    if (!answer || !expected)
        return;
    require(answer->number == expected->first && answer->verdict == expected->second,
            "they read as in the model");
    require(answer->trouble().has_value() == (expected->second != 255) &&
                answer->trouble() <= Cause::internal,
            "only one verdict says that all is well, and the others are causes");
}

std::vector<Line> model_list(std::string_view text)
{
    std::vector<Line> lines;
    bool is_at_start = true;
    for (const char letter : text) {
        if (is_at_start)
            lines.emplace_back(letter == 's' || letter == 'n' || letter == 'p' ? letter : 'u', "");
        else if (letter != '\n' && lines.back().first != 'u')
            lines.back().second += letter;
        is_at_start = letter == '\n';
    }
    return lines;
}

void examine_list(std::string_view text)
{
    std::vector<Line> lines;
    for_each_standby(text, [&](StandbyLink link, std::string_view name) {
        lines.emplace_back(static_cast<char>(link), name);
    });
    require(lines == model_list(text), "no line of a list is passed over");
}

} // namespace

std::vector<Seed> seeds()
{
    Buffer question(16 + 109, 1); // ones are a valid version, provider, length of name and state
    question.push_back('k');
    return {Seed().rest(question), Seed().rest(bytes_of("18446744073709551615_255")),
            Seed().rest(bytes_of("sslot\nnreplica at 127.0.0.1\npsibling\nu\n"))};
}

void examine(Input& input)
{
    const Buffer message = input.rest();
    examine_question(message);
    examine_answer(text_of(message));
    examine_list(text_of(message));
}

} // namespace tde::fuzz
