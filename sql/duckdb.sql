-- First-line DMARDs in psoriatic arthritis, for duckdb

-- Every statement only reads. A run also lists the CDM's tables and columns in the catalog, and
-- asks some tables for one row. Written without a database, this differs from a run in two ways.
-- A run looks each concept set up first, mapping non-standard ids, and sends the ids where a
-- subquery stands here. And it searches the tables of the concepts' own domains; here an exposure
-- is taken for a drug and any other set for a condition, unless the set names its domain.

-- The tables named client_... are sent with the statement that uses them, and are never stored.
-- One example row stands for each here, and the id 1 for the concepts that a run has found.

-- The listed concepts, to check them.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                                2000900001, 2000900002));

-- The listed codes, and ids that may be codes.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE concept_1.concept_code IN ('1101898', '1305058', '1777087', '192671', '2000900001',
                                 '2000900002', '40319772', '81931', '964339');

-- What non-standard ones map to.
SELECT anon_1.concept_id_1 AS source_id, concept_1.concept_id, concept_1.concept_name, concept_1.domain_id,
       concept_1.vocabulary_id, concept_1.concept_class_id, concept_1.standard_concept,
       concept_1.concept_code
FROM
  (SELECT concept_relationship_1.concept_id_1 AS concept_id_1, concept_relationship_1.concept_id_2 AS concept_id_2
   FROM concept_relationship AS concept_relationship_1
   WHERE concept_relationship_1.relationship_id = 'Maps to'
     AND (coalesce(concept_relationship_1.invalid_reason, '') NOT IN ('D', 'U'))) AS anon_1
JOIN concept AS concept_1 ON concept_1.concept_id = anon_1.concept_id_2
WHERE (anon_1.concept_id_1 IN (81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                               2000900001, 2000900002))
  AND concept_1.standard_concept = 'S';

-- Each person's first record of each exposure (0 is methotrexate, 1 is sulfasalazine, 2 is
-- leflunomide, 3 is hydroxychloroquine). The client applies the population's rules to these rows,
-- and counts attrition.
WITH first_exposure AS
  (SELECT anon_2.person_id AS person_id, 0 AS exposure, min(anon_2.start_date) AS index_date
   FROM
     (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_concept_id AS concept_id,
             drug_exposure_1.drug_exposure_start_date AS start_date
      FROM drug_exposure AS drug_exposure_1
      WHERE drug_exposure_1.drug_concept_id IN
          (SELECT concept_1.concept_id
           FROM concept AS concept_1
           WHERE (concept_1.concept_id IN (1305058))
           UNION SELECT concept_2.concept_id
           FROM concept AS concept_2
           WHERE concept_2.concept_id IN
               (SELECT concept_ancestor_1.descendant_concept_id
                FROM concept_ancestor AS concept_ancestor_1
                WHERE (concept_ancestor_1.ancestor_concept_id IN (1305058)))
             AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U')))
        AND drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_2
   GROUP BY anon_2.person_id
   UNION ALL SELECT anon_3.person_id AS person_id, 1 AS exposure, min(anon_3.start_date) AS index_date
   FROM
     (SELECT drug_exposure_2.person_id AS person_id, drug_exposure_2.drug_concept_id AS concept_id,
             drug_exposure_2.drug_exposure_start_date AS start_date
      FROM drug_exposure AS drug_exposure_2
      WHERE drug_exposure_2.drug_concept_id IN
          (SELECT concept_3.concept_id
           FROM concept AS concept_3
           WHERE (concept_3.concept_id IN (964339))
           UNION SELECT concept_4.concept_id
           FROM concept AS concept_4
           WHERE concept_4.concept_id IN
               (SELECT concept_ancestor_2.descendant_concept_id
                FROM concept_ancestor AS concept_ancestor_2
                WHERE (concept_ancestor_2.ancestor_concept_id IN (964339)))
             AND (coalesce(concept_4.invalid_reason, '') NOT IN ('D', 'U')))
        AND drug_exposure_2.drug_exposure_start_date IS NOT NULL) AS anon_3
   GROUP BY anon_3.person_id
   UNION ALL SELECT anon_4.person_id AS person_id, 2 AS exposure, min(anon_4.start_date) AS index_date
   FROM
     (SELECT drug_exposure_3.person_id AS person_id, drug_exposure_3.drug_concept_id AS concept_id,
             drug_exposure_3.drug_exposure_start_date AS start_date
      FROM drug_exposure AS drug_exposure_3
      WHERE drug_exposure_3.drug_concept_id IN
          (SELECT concept_5.concept_id
           FROM concept AS concept_5
           WHERE (concept_5.concept_id IN (1101898))
           UNION SELECT concept_6.concept_id
           FROM concept AS concept_6
           WHERE concept_6.concept_id IN
               (SELECT concept_ancestor_3.descendant_concept_id
                FROM concept_ancestor AS concept_ancestor_3
                WHERE (concept_ancestor_3.ancestor_concept_id IN (1101898)))
             AND (coalesce(concept_6.invalid_reason, '') NOT IN ('D', 'U')))
        AND drug_exposure_3.drug_exposure_start_date IS NOT NULL) AS anon_4
   GROUP BY anon_4.person_id
   UNION ALL SELECT anon_5.person_id AS person_id, 3 AS exposure, min(anon_5.start_date) AS index_date
   FROM
     (SELECT drug_exposure_4.person_id AS person_id, drug_exposure_4.drug_concept_id AS concept_id,
             drug_exposure_4.drug_exposure_start_date AS start_date
      FROM drug_exposure AS drug_exposure_4
      WHERE drug_exposure_4.drug_concept_id IN
          (SELECT concept_7.concept_id
           FROM concept AS concept_7
           WHERE (concept_7.concept_id IN (1777087))
           UNION SELECT concept_8.concept_id
           FROM concept AS concept_8
           WHERE concept_8.concept_id IN
               (SELECT concept_ancestor_4.descendant_concept_id
                FROM concept_ancestor AS concept_ancestor_4
                WHERE (concept_ancestor_4.ancestor_concept_id IN (1777087)))
             AND (coalesce(concept_8.invalid_reason, '') NOT IN ('D', 'U')))
        AND drug_exposure_4.drug_exposure_start_date IS NOT NULL) AS anon_5
   GROUP BY anon_5.person_id),
     period AS
  (SELECT anon_6.person_id AS person_id, min(anon_6.start_date) AS start_date, max(anon_6.end_date) AS end_date
   FROM
     (SELECT anon_7.person_id AS person_id, anon_7.start_date AS start_date, anon_7.end_date AS end_date,
             anon_7.opens AS opens,
             sum(anon_7.opens) OVER (PARTITION BY anon_7.person_id
                                     ORDER BY anon_7.start_date,
                                   anon_7.end_date ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS era
      FROM
        (SELECT anon_8.person_id AS person_id, anon_8.start_date AS start_date, anon_8.end_date AS end_date,
                CASE
                    WHEN ((anon_8.start_date + CAST(0 AS INTEGER)) <= max(anon_8.end_date) OVER (PARTITION BY anon_8.person_id
                                                                                                 ORDER BY anon_8.start_date,

                                                                                               anon_8.end_date ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) THEN 0 ELSE 1
                END AS opens
         FROM
           (SELECT DISTINCT anon_9.person_id AS person_id, anon_9.start_date AS start_date, anon_9.end_date AS end_date
            FROM
              (SELECT anon_10.person_id AS person_id, anon_10.start_date AS start_date, anon_10.end_date AS end_date
               FROM
                 (SELECT observation_period_1.person_id AS person_id, observation_period_1.observation_period_start_date AS start_date,
                         observation_period_1.observation_period_end_date AS end_date
                  FROM observation_period AS observation_period_1
                  WHERE observation_period_1.observation_period_start_date <= observation_period_1.observation_period_end_date) AS anon_10
               WHERE anon_10.person_id IN
                   (SELECT first_exposure.person_id
                    FROM first_exposure)) AS anon_9) AS anon_8) AS anon_7) AS anon_6
   GROUP BY anon_6.person_id, anon_6.era),
     first_death AS
  (SELECT death_1.person_id AS person_id, min(death_1.death_date) AS date
   FROM death AS death_1
   GROUP BY death_1.person_id),
     first_indication AS
  (SELECT anon_11.person_id AS person_id, min(anon_11.start_date) AS date
   FROM
     (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_concept_id AS concept_id,
             condition_occurrence_1.condition_start_date AS start_date
      FROM condition_occurrence AS condition_occurrence_1
      WHERE condition_occurrence_1.condition_concept_id IN
          (SELECT concept_9.concept_id
           FROM concept AS concept_9
           WHERE (concept_9.concept_id IN (81931, 40319772))
           UNION SELECT concept_10.concept_id
           FROM concept AS concept_10
           WHERE concept_10.concept_id IN
               (SELECT concept_ancestor_5.descendant_concept_id
                FROM concept_ancestor AS concept_ancestor_5
                WHERE (concept_ancestor_5.ancestor_concept_id IN (81931, 40319772)))
             AND (coalesce(concept_10.invalid_reason, '') NOT IN ('D', 'U')))
        AND condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_11
   GROUP BY anon_11.person_id)
SELECT first_exposure.person_id, first_exposure.exposure, first_exposure.index_date, anon_1.year_of_birth,
       anon_1.gender_concept_id, (first_exposure.index_date - period.start_date) AS days_before,
       (period.end_date - first_exposure.index_date) AS days_after, (first_death.date - first_exposure.index_date) AS death_day,
       (first_indication.date - first_exposure.index_date) AS indication_day
FROM first_exposure
JOIN
  (SELECT person_1.person_id AS person_id, min(person_1.year_of_birth) AS year_of_birth,
          max(person_1.gender_concept_id) AS gender_concept_id
   FROM person AS person_1
   GROUP BY person_1.person_id) AS anon_1 ON anon_1.person_id = first_exposure.person_id
LEFT OUTER JOIN period ON period.person_id = first_exposure.person_id
AND first_exposure.index_date BETWEEN period.start_date AND period.end_date
LEFT OUTER JOIN first_death ON first_death.person_id = first_exposure.person_id
LEFT OUTER JOIN first_indication ON first_indication.person_id = first_exposure.person_id;

-- The exposures' descendants, which are kept out of the covariates.
SELECT concept_ancestor_1.descendant_concept_id
FROM concept_ancestor AS concept_ancestor_1
WHERE (concept_ancestor_1.ancestor_concept_id IN (964339, 1101898, 1305058, 1777087));

-- The concepts of the outcome gi_bleed.
SELECT concept_1.concept_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (192671))
UNION
SELECT concept_2.concept_id
FROM concept AS concept_2
WHERE concept_2.concept_id IN
    (SELECT concept_ancestor_1.descendant_concept_id
     FROM concept_ancestor AS concept_ancestor_1
     WHERE (concept_ancestor_1.ancestor_concept_id IN (192671)))
  AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U'));

-- The concepts of the outcome null_outcome_1.
SELECT concept_1.concept_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (2000900001))
UNION
SELECT concept_2.concept_id
FROM concept AS concept_2
WHERE concept_2.concept_id IN
    (SELECT concept_ancestor_1.descendant_concept_id
     FROM concept_ancestor AS concept_ancestor_1
     WHERE (concept_ancestor_1.ancestor_concept_id IN (2000900001)))
  AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U'));

-- The concepts of the outcome null_outcome_2.
SELECT concept_1.concept_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (2000900002))
UNION
SELECT concept_2.concept_id
FROM concept AS concept_2
WHERE concept_2.concept_id IN
    (SELECT concept_ancestor_1.descendant_concept_id
     FROM concept_ancestor AS concept_ancestor_1
     WHERE (concept_ancestor_1.ancestor_concept_id IN (2000900002)))
  AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U'));

-- The first record of each outcome in the Condition domain.
SELECT client_cohort.row_id, client_outcomes.outcome,
       min((anon_1.start_date - client_cohort.index_date)) AS day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_concept_id AS concept_id,
          condition_occurrence_1.condition_start_date AS start_date
   FROM condition_occurrence AS condition_occurrence_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 1)) AS client_outcomes (outcome,
                           concept_id) ON client_outcomes.concept_id = anon_1.concept_id
WHERE anon_1.start_date IS NOT NULL
GROUP BY client_cohort.row_id, client_outcomes.outcome;

-- Condition covariates.
SELECT client_cohort.row_id, anon_1.concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_concept_id AS concept_id,
          condition_occurrence_1.condition_start_date AS start_date
   FROM condition_occurrence AS condition_occurrence_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept_id != 0
GROUP BY client_cohort.row_id, anon_1.concept_id;

-- The groups of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Condition'
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Condition';

-- Drug covariates.
SELECT client_cohort.row_id, anon_1.concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_concept_id AS concept_id,
          drug_exposure_1.drug_exposure_start_date AS start_date
   FROM drug_exposure AS drug_exposure_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept_id != 0
GROUP BY client_cohort.row_id, anon_1.concept_id;

-- The groups of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Drug'
  AND ((concept_1.vocabulary_id NOT IN ('RxNorm', 'RxNorm Extension'))
       OR concept_1.concept_class_id = 'Ingredient')
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Drug'
  AND ((concept_1.vocabulary_id NOT IN ('RxNorm', 'RxNorm Extension'))
       OR concept_1.concept_class_id = 'Ingredient');

-- Procedure covariates.
SELECT client_cohort.row_id, anon_1.concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_concept_id AS concept_id,
          procedure_occurrence_1.procedure_date AS start_date
   FROM procedure_occurrence AS procedure_occurrence_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept_id != 0
GROUP BY client_cohort.row_id, anon_1.concept_id;

-- The groups of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Procedure'
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Procedure';

-- Measurement covariates.
SELECT client_cohort.row_id, anon_1.concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_concept_id AS concept_id,
          measurement_1.measurement_date AS start_date
   FROM measurement AS measurement_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept_id != 0
GROUP BY client_cohort.row_id, anon_1.concept_id;

-- The groups of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Measurement'
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Measurement';

-- Observation covariates.
SELECT client_cohort.row_id, anon_1.concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_concept_id AS concept_id,
          observation_1.observation_date AS start_date
   FROM observation AS observation_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept_id != 0
GROUP BY client_cohort.row_id, anon_1.concept_id;

-- The groups of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Observation'
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Observation';

-- Device covariates.
SELECT client_cohort.row_id, anon_1.concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_concept_id AS concept_id,
          device_exposure_1.device_exposure_start_date AS start_date
   FROM device_exposure AS device_exposure_1) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept_id != 0
GROUP BY client_cohort.row_id, anon_1.concept_id;

-- The groups of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Device'
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Device';

-- Age and sex.
SELECT client_cohort.row_id, anon_1.year_of_birth, anon_1.gender_concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT person_1.person_id AS person_id, min(person_1.year_of_birth) AS year_of_birth,
          max(person_1.gender_concept_id) AS gender_concept_id
   FROM person AS person_1
   GROUP BY person_1.person_id) AS anon_1 ON anon_1.person_id = client_cohort.person_id;

-- The names of the concepts found.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1));

-- The vocabulary's version.
SELECT max(vocabulary_1.vocabulary_version) AS version
FROM vocabulary AS vocabulary_1
WHERE vocabulary_1.vocabulary_id = 'None';
