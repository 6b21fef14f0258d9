name: First-line DMARDs in psoriatic arthritis
indication: {concepts: [40319772, 81931]}
exposures:
  methotrexate: {concepts: [1305058]}
  sulfasalazine: {concepts: [964339]}
  leflunomide: {concepts: [1101898]}
  hydroxychloroquine: {concepts: [1777087]}
reference: methotrexate
outcomes:
  gi_bleed: {concepts: [192671]}
# These exist only in the synthetic hospital, where no drug affects them.
negative_controls: [
  2000900001, 2000900002, 2000900003, 2000900004, 2000900005,
  2000900006, 2000900007, 2000900008, 2000900009, 2000900010,
]
population: {prior_observation_days: 365, min_age: 18, common_period: true}
follow_up: {start_day: 1, horizon_days: 365}
methods: [offset_dml, aipw, iptw, crude]
seed: 0
