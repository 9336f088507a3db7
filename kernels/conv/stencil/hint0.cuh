#define HINT 0
