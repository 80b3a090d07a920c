#include "tdeoutput/decode/settings.hpp"

#include "tdeoutput/pg/settings.hpp"

namespace tde::decode::settings {
namespace {

constexpr std::array<config_enum_entry, 3> on_undecodable_choices{
    {{"error", raise_error, false}, {"skip", skip_row, false}, {nullptr, 0, false}}};

void define_decrypt_role()
{
    constexpr const char* name = "tdeoutput.decrypt_role";
    decrypt_role_is_lost = GetConfigOption(name, true, false) != nullptr;
    // The server calls this only for a value from someone who may set it.
    const auto accept = [](char** /*value*/, void** /*extra*/, GucSource source) {
        decrypt_role_is_lost &= source == PGC_S_DEFAULT;
        return true;
    };
    DefineCustomStringVariable(
        name, "If set, only its members and superusers get decrypted rows.", nullptr, &decrypt_role,
        "", PGC_SUSET, GUC_IS_NAME, accept, [](const char*, void*) { ++decrypt_role_version; },
        nullptr);
}

} // namespace

void define()
{
    DefineCustomEnumVariable(
        "tdeoutput.on_undecodable", "What a slot does at a row that it cannot decrypt.",
        "\"skip\" drops it if it is lost for good.", &on_undecodable, raise_error,
        on_undecodable_choices.data(), PGC_SUSET, 0, nullptr, nullptr, nullptr);
    define_decrypt_role();
    pg::define_fast_path("tdeoutput.batch_sends", "Lets a walsender send many messages at once.",
                         &batch_sends);
    pg::define_fast_path("tdeoutput.direct_encoding",
                         "Encodes rows without pgoutput where that is simple.", &direct_encoding);
    pg::define_fast_path("tdeoutput.pack_spills", "Buffers and spills a run of rows as one change.",
                         &pack_spills);
}

} // namespace tde::decode::settings
