// HTTP and raw TLS over libcurl. Peers are verified, and every call has a deadline and can be
// cancelled. Messages name a service by host and port only, since a URL may hold a secret.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/io/call_limits.hpp"

#include <string>
#include <vector>

namespace tde {

inline constexpr std::size_t max_reply_size = std::size_t{256} << 10;

// Empty for the system's authorities, for no client certificate, and for a key in its file.
struct TlsFiles {
    std::string authority;
    std::string certificate;
    std::string private_key;
};

struct HttpRequest {
    std::string url;
    TlsFiles tls;
    std::vector<std::string> headers;
    ConstBytes body; // makes it a POST
    bool is_delete = false;
};

struct HttpReply {
    long status;
    Secret body;
};

HttpReply send_http(const HttpRequest& request, const CallLimits& limits);

std::string escape_for_url(std::string_view text);
std::string host_of(const std::string& url);

class Transfer;

// The deadline covers the whole life of the connection.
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
