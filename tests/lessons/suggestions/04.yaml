- says: "try `held_out_accuracy(g_fake, g_random, g_fake, g_random)`"
  code: "assert held_out_accuracy(g_fake, g_random, g_fake, g_random) > 0.7"
- says: "try `set_size = 30`"
  parameters: {set_size: 30}
