// HTTP and raw TLS over libcurl. Peers are verified, and every call has a deadline and can be
// cancelled. Messages name a service by host and port only, since a URL may hold a secret.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/io/call_limits.hpp"

#include <optional>
#include <string>
#include <vector>

namespace tde {

inline constexpr std::size_t max_reply_size = std::size_t{256} << 10;

// Empty for the system's authorities, for no client certificate, and for a key in its file.
struct TlsFiles {
    std::string authority;
    std::string certificate;
    std::string private_key;
    bool keeps_system_folder = false; // of authorities, beside `authority`
};

// Which URLs a request may start at, and be redirected to. None goes from TLS to no TLS.
enum class Routes : std::uint8_t {
    private_only, // https, or http on loopback. Redirects only to https
    any,          // whatever libcurl takes, for a URL that another program calls as well
};

struct HttpRequest {
    std::string url;
    TlsFiles tls;
    std::vector<std::string> headers;
    ConstBytes body; // makes it a POST
    bool is_delete = false;
    Routes routes = Routes::private_only;
};

struct HttpReply {
    long status; // 0 for a protocol that has none
    Secret body;
    std::chrono::seconds retry_after{};
};

class Transfer;

// A request on its way. It has its own copy of all that it sends.
class HttpCall {
public:
    HttpCall(const HttpRequest& request, const CallLimits& limits);
    HttpCall(const HttpCall&) = delete;
    HttpCall& operator=(const HttpCall&) = delete;
    HttpCall(HttpCall&&) = delete;
    HttpCall& operator=(HttpCall&&) = delete;
    ~HttpCall();

    // Gets on without waiting. Once it has given the reply, or thrown, the call is over.
    std::optional<HttpReply> poll();
    HttpReply finish();

private:
    struct State;
    std::unique_ptr<State> state_;
};

inline HttpReply send_http(const HttpRequest& request, const CallLimits& limits)
{
    return HttpCall(request, limits).finish();
}

// Throws Cause::not_configured unless Routes::private_only allows the URL. Resolves no name.
void require_private_route(const std::string& url);

std::string escape_for_url(std::string_view text);
// For messages.
std::string host_of(const std::string& url);

// Each send starts the time limit anew.
class TlsConnection {
public:
    TlsConnection(const std::string& host, const std::string& port, const TlsFiles& tls,
                  const CallLimits& limits);
    TlsConnection(const TlsConnection&) = delete;
    TlsConnection& operator=(const TlsConnection&) = delete;
    TlsConnection(TlsConnection&&) = delete;
    TlsConnection& operator=(TlsConnection&&) = delete;
    ~TlsConnection();

    void send(ConstBytes bytes);
    void receive(Bytes bytes); // fills it

private:
    std::unique_ptr<Transfer> transfer_;
};

} // namespace tde
