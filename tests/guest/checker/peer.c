#include "check.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#define TCP_PORT 18600

bool is_requester;
static int connection = -1;

static int tcp_socket(void) {
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    REQUIRE(fd >= 0);
    REQUIRE(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
    REQUIRE(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
    return fd;
}

static int accept_client(struct sockaddr_in address) {
    int listener = tcp_socket();
    REQUIRE(!bind(listener, (struct sockaddr *)&address, sizeof address));
    REQUIRE(!listen(listener, 1));
    int fd = accept(listener, NULL, NULL);
    REQUIRE(fd >= 0);
    close(listener);
    return fd;
}

// The server's guest may still be booting.
static int reach_server(struct sockaddr_in address) {
    for (double deadline = now() + PATIENCE; now() < deadline; usleep(50000)) {
        int fd = tcp_socket();
        if (!connect(fd, (struct sockaddr *)&address, sizeof address))
            return fd;
        close(fd);
    }
    FAIL("cannot reach the server: %m");
}

void find_peer(const char *host) {
    if (connection >= 0)
        return;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(TCP_PORT)};
    is_requester = host;
    REQUIRE(!host || inet_pton(AF_INET, host, &address.sin_addr) == 1);
    connection = host ? reach_server(address) : accept_client(address);
}

void tell(const void *data, size_t size) {
    if (send(connection, data, size, MSG_NOSIGNAL) != (ssize_t)size)
        FAIL("the peer has gone");
}

void hear(void *data, size_t size) {
    if (recv(connection, data, size, MSG_WAITALL) != (ssize_t)size)
        FAIL("the peer has gone");
}

void meet(void) {
    char token = 0;
    tell(&token, 1);
    hear(&token, 1);
}
