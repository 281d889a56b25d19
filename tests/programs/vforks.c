// A thread whose first queried call is made by its vfork child, and which makes more a while later.
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    for (int round = 0; round < 3; round++) {
        pid_t child = vfork();
        if (child == 0) {
            dup2(1, 50);
            _exit(0);
        }
        waitpid(child, 0, 0);
        // Longer than lies between two searches for threads that have ended.
        usleep(700000);
    }
    return dup2(1, 50) != 50;
}
