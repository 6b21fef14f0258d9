-- First-line DMARDs in psoriatic arthritis, for spark

-- Every statement only reads. A run sends no others, and leaves out those that it does not need.
-- It sends some several times, with other ids. Written without a database, they differ from a
-- run's in three ways. A run sends a concept set's ids where a subquery stands here, and searches
-- only the tables of its concepts' own domains. It casts a column that is not stored as the CDM
-- has it, and gives CONCEPT_ANCESTOR the self rows that it may lack. And the tables named
-- client_..., which are sent with a statement and never stored, have a run's own persons and
-- concepts in place of the examples here.

-- These prepare a connection: SELECT 1; SHOW SCHEMAS; SHOW TABLES IN the schema.

-- How the tables are stored.
SELECT current_schema(), current_timezone();

-- Whether a table has any row.
SELECT person_1.person_id
FROM person AS person_1
LIMIT 1;

-- Whether a table has any row.
SELECT observation_period_1.person_id
FROM observation_period AS observation_period_1
LIMIT 1;

-- Whether a table has any row.
SELECT concept_1.concept_id
FROM concept AS concept_1
LIMIT 1;

-- Whether CONCEPT_ANCESTOR lists concepts under themselves.
SELECT concept_ancestor_1.ancestor_concept_id
FROM concept_ancestor AS concept_ancestor_1
WHERE concept_ancestor_1.ancestor_concept_id = concept_ancestor_1.descendant_concept_id
LIMIT 1;

-- The concepts by which PERSON gives the sex.
SELECT DISTINCT person_1.gender_concept_id
FROM person AS person_1
WHERE person_1.gender_concept_id != 0;

-- The names and domains of some concepts.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (0));

-- What non-standard concepts map to.
SELECT anon_1.concept_id_1 AS source_id, anon_1.concept_id_2 AS concept_id, concept_1.concept_name,
       concept_1.domain_id, concept_1.vocabulary_id, concept_1.concept_class_id,
       concept_1.standard_concept, concept_1.concept_code
FROM
  (SELECT concept_relationship_1.concept_id_1 AS concept_id_1, concept_relationship_1.concept_id_2 AS concept_id_2
   FROM concept_relationship AS concept_relationship_1
   WHERE concept_relationship_1.relationship_id = 'Maps to'
     AND (coalesce(concept_relationship_1.invalid_reason, '') NOT IN ('D', 'U'))) AS anon_1
LEFT OUTER JOIN concept AS concept_1 ON concept_1.concept_id = anon_1.concept_id_2
WHERE (anon_1.concept_id_1 IN (0))
  AND (concept_1.standard_concept = 'S'
       OR concept_1.concept_id IS NULL)
  AND anon_1.concept_id_2 != 0;

-- The names and domains of some concepts.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                                2000900001, 2000900002, 2000900003, 2000900004, 2000900005,
                                2000900006, 2000900007, 2000900008, 2000900009, 2000900010));

-- The listed codes, and ids that may be codes.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE concept_1.concept_code IN ('1101898', '1305058', '1777087', '192671', '2000900001',
                                 '2000900002', '2000900003', '2000900004', '2000900005',
                                 '2000900006', '2000900007', '2000900008', '2000900009',
                                 '2000900010', '40319772', '81931', '964339');

-- Whether records hold a listed concept that the vocabulary lacks.
SELECT anon_1.concept_id, anon_1.source, count(*) AS records
FROM
  (SELECT coalesce(anon_2.concept, 0) AS concept_id,
          coalesce(CASE
                       WHEN (coalesce(anon_2.concept, 0) = 0) THEN anon_2.source_concept
                   END, 0) AS source
   FROM
     (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
             condition_occurrence_1.condition_concept_id AS concept, condition_occurrence_1.condition_source_concept_id AS source_concept
      FROM condition_occurrence AS condition_occurrence_1
      WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_2
   WHERE (anon_2.concept IN (0, 81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                             2000900001, 2000900002, 2000900003, 2000900004, 2000900005, 2000900006,
                             2000900007, 2000900008, 2000900009, 2000900010))) AS anon_1
GROUP BY anon_1.concept_id, anon_1.source;

-- Whether records hold a listed concept that the vocabulary lacks.
SELECT anon_1.concept_id, anon_1.source, count(*) AS records
FROM
  (SELECT coalesce(anon_2.concept, 0) AS concept_id,
          coalesce(CASE
                       WHEN (coalesce(anon_2.concept, 0) = 0) THEN anon_2.source_concept
                   END, 0) AS source
   FROM
     (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
             drug_exposure_1.drug_concept_id AS concept, drug_exposure_1.drug_source_concept_id AS source_concept
      FROM drug_exposure AS drug_exposure_1
      WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_2
   WHERE (anon_2.concept IN (0, 81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                             2000900001, 2000900002, 2000900003, 2000900004, 2000900005, 2000900006,
                             2000900007, 2000900008, 2000900009, 2000900010))) AS anon_1
GROUP BY anon_1.concept_id, anon_1.source;

-- Whether records hold a listed concept that the vocabulary lacks.
SELECT anon_1.concept_id, anon_1.source, count(*) AS records
FROM
  (SELECT coalesce(anon_2.concept, 0) AS concept_id,
          coalesce(CASE
                       WHEN (coalesce(anon_2.concept, 0) = 0) THEN anon_2.source_concept
                   END, 0) AS source
   FROM
     (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
             procedure_occurrence_1.procedure_concept_id AS concept, procedure_occurrence_1.procedure_source_concept_id AS source_concept
      FROM procedure_occurrence AS procedure_occurrence_1
      WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_2
   WHERE (anon_2.concept IN (0, 81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                             2000900001, 2000900002, 2000900003, 2000900004, 2000900005, 2000900006,
                             2000900007, 2000900008, 2000900009, 2000900010))) AS anon_1
GROUP BY anon_1.concept_id, anon_1.source;

-- Whether records hold a listed concept that the vocabulary lacks.
SELECT anon_1.concept_id, anon_1.source, count(*) AS records
FROM
  (SELECT coalesce(anon_2.concept, 0) AS concept_id,
          coalesce(CASE
                       WHEN (coalesce(anon_2.concept, 0) = 0) THEN anon_2.source_concept
                   END, 0) AS source
   FROM
     (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_date AS start_date,
             measurement_1.measurement_concept_id AS concept, measurement_1.measurement_source_concept_id AS source_concept
      FROM measurement AS measurement_1
      WHERE measurement_1.measurement_date IS NOT NULL) AS anon_2
   WHERE (anon_2.concept IN (0, 81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                             2000900001, 2000900002, 2000900003, 2000900004, 2000900005, 2000900006,
                             2000900007, 2000900008, 2000900009, 2000900010))) AS anon_1
GROUP BY anon_1.concept_id, anon_1.source;

-- Whether records hold a listed concept that the vocabulary lacks.
SELECT anon_1.concept_id, anon_1.source, count(*) AS records
FROM
  (SELECT coalesce(anon_2.concept, 0) AS concept_id,
          coalesce(CASE
                       WHEN (coalesce(anon_2.concept, 0) = 0) THEN anon_2.source_concept
                   END, 0) AS source
   FROM
     (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
             observation_1.observation_concept_id AS concept, observation_1.observation_source_concept_id AS source_concept
      FROM observation AS observation_1
      WHERE observation_1.observation_date IS NOT NULL) AS anon_2
   WHERE (anon_2.concept IN (0, 81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                             2000900001, 2000900002, 2000900003, 2000900004, 2000900005, 2000900006,
                             2000900007, 2000900008, 2000900009, 2000900010))) AS anon_1
GROUP BY anon_1.concept_id, anon_1.source;

-- Whether records hold a listed concept that the vocabulary lacks.
SELECT anon_1.concept_id, anon_1.source, count(*) AS records
FROM
  (SELECT coalesce(anon_2.concept, 0) AS concept_id,
          coalesce(CASE
                       WHEN (coalesce(anon_2.concept, 0) = 0) THEN anon_2.source_concept
                   END, 0) AS source
   FROM
     (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_exposure_start_date AS start_date,
             device_exposure_1.device_concept_id AS concept, device_exposure_1.device_source_concept_id AS source_concept
      FROM device_exposure AS device_exposure_1
      WHERE device_exposure_1.device_exposure_start_date IS NOT NULL) AS anon_2
   WHERE (anon_2.concept IN (0, 81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                             2000900001, 2000900002, 2000900003, 2000900004, 2000900005, 2000900006,
                             2000900007, 2000900008, 2000900009, 2000900010))) AS anon_1
GROUP BY anon_1.concept_id, anon_1.source;

-- The values that non-standard concepts map to.
SELECT anon_1.concept_id_1, anon_1.concept_id_2
FROM
  (SELECT concept_relationship_1.concept_id_1 AS concept_id_1, concept_relationship_1.concept_id_2 AS concept_id_2
   FROM concept_relationship AS concept_relationship_1
   WHERE concept_relationship_1.relationship_id = 'Maps to value'
     AND (coalesce(concept_relationship_1.invalid_reason, '') NOT IN ('D', 'U'))) AS anon_1
WHERE (anon_1.concept_id_1 IN (0))
  AND anon_1.concept_id_2 != 0;

-- The concepts of each concept set.
WITH anon_4 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (-1, 0, 0, 1, 0)) AS client_items (set_number,
                                        concept, descendants, excluded, mapped)),
     anon_3 AS
  (SELECT anon_4.set_number AS set_number, anon_4.excluded AS excluded, anon_4.mapped AS mapped,
          concept_2.concept_id AS concept_id
   FROM anon_4
   JOIN concept AS concept_2 ON concept_2.concept_id = anon_4.concept
   UNION ALL SELECT anon_4.set_number AS set_number, anon_4.excluded AS excluded, anon_4.mapped AS mapped,
                    concept_2.concept_id AS concept_id
   FROM anon_4
   JOIN concept_ancestor AS concept_ancestor_1 ON concept_ancestor_1.ancestor_concept_id = anon_4.concept
   JOIN concept AS concept_2 ON concept_2.concept_id = concept_ancestor_1.descendant_concept_id
   WHERE anon_4.descendants = 1
     AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U')))
SELECT anon_1.set_number, anon_1.concept_id,
       CASE WHEN (concept_1.domain_id = 'Condition') THEN 0 WHEN (concept_1.domain_id = 'Drug') THEN 1 WHEN (concept_1.domain_id = 'Procedure') THEN 2 WHEN (concept_1.domain_id = 'Measurement') THEN 3 WHEN (concept_1.domain_id = 'Observation') THEN 4 WHEN (concept_1.domain_id = 'Device') THEN 5 ELSE -1
       END AS domain
FROM
  (SELECT anon_2.set_number AS set_number, anon_2.concept_id AS concept_id
   FROM
     (SELECT anon_3.set_number AS set_number, anon_3.excluded AS excluded, anon_3.concept_id AS concept_id
      FROM anon_3) AS anon_2
   GROUP BY anon_2.set_number, anon_2.concept_id
   HAVING max(anon_2.excluded) = 0) AS anon_1
LEFT OUTER JOIN concept AS concept_1 ON concept_1.concept_id = anon_1.concept_id
AND concept_1.standard_concept = 'S';

-- Whether a table has any row.
SELECT concept_ancestor_1.ancestor_concept_id
FROM concept_ancestor AS concept_ancestor_1
LIMIT 1;

-- Whether a table has any row.
SELECT death_1.person_id
FROM death AS death_1
LIMIT 1;

-- Each person's first record of each exposure. The client applies the population's rules.
WITH anon_9 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 1777087, 1, 0, 0)) AS client_items (set_number,
                                             concept, descendants, excluded, mapped)),
     anon_8 AS
  (SELECT anon_9.set_number AS set_number, anon_9.excluded AS excluded, anon_9.mapped AS mapped,
          concept_1.concept_id AS concept_id
   FROM anon_9
   JOIN concept AS concept_1 ON concept_1.concept_id = anon_9.concept
   UNION ALL SELECT anon_9.set_number AS set_number, anon_9.excluded AS excluded, anon_9.mapped AS mapped,
                    concept_1.concept_id AS concept_id
   FROM anon_9
   JOIN concept_ancestor AS concept_ancestor_1 ON concept_ancestor_1.ancestor_concept_id = anon_9.concept
   JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.descendant_concept_id
   WHERE anon_9.descendants = 1
     AND (coalesce(concept_1.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_6 AS
  (SELECT anon_7.set_number AS set_number, anon_7.concept_id AS concept_id
   FROM
     (SELECT anon_8.set_number AS set_number, anon_8.excluded AS excluded, anon_8.concept_id AS concept_id
      FROM anon_8) AS anon_7
   GROUP BY anon_7.set_number, anon_7.concept_id
   HAVING max(anon_7.excluded) = 0),
     anon_14 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 1101898, 1, 0, 0)) AS client_items (set_number,
                                             concept, descendants, excluded, mapped)),
     anon_13 AS
  (SELECT anon_14.set_number AS set_number, anon_14.excluded AS excluded, anon_14.mapped AS mapped,
          concept_2.concept_id AS concept_id
   FROM anon_14
   JOIN concept AS concept_2 ON concept_2.concept_id = anon_14.concept
   UNION ALL SELECT anon_14.set_number AS set_number, anon_14.excluded AS excluded, anon_14.mapped AS mapped,
                    concept_2.concept_id AS concept_id
   FROM anon_14
   JOIN concept_ancestor AS concept_ancestor_2 ON concept_ancestor_2.ancestor_concept_id = anon_14.concept
   JOIN concept AS concept_2 ON concept_2.concept_id = concept_ancestor_2.descendant_concept_id
   WHERE anon_14.descendants = 1
     AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_11 AS
  (SELECT anon_12.set_number AS set_number, anon_12.concept_id AS concept_id
   FROM
     (SELECT anon_13.set_number AS set_number, anon_13.excluded AS excluded, anon_13.concept_id AS concept_id
      FROM anon_13) AS anon_12
   GROUP BY anon_12.set_number, anon_12.concept_id
   HAVING max(anon_12.excluded) = 0),
     anon_19 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 1305058, 1, 0, 0)) AS client_items (set_number,
                                             concept, descendants, excluded, mapped)),
     anon_18 AS
  (SELECT anon_19.set_number AS set_number, anon_19.excluded AS excluded, anon_19.mapped AS mapped,
          concept_3.concept_id AS concept_id
   FROM anon_19
   JOIN concept AS concept_3 ON concept_3.concept_id = anon_19.concept
   UNION ALL SELECT anon_19.set_number AS set_number, anon_19.excluded AS excluded, anon_19.mapped AS mapped,
                    concept_3.concept_id AS concept_id
   FROM anon_19
   JOIN concept_ancestor AS concept_ancestor_3 ON concept_ancestor_3.ancestor_concept_id = anon_19.concept
   JOIN concept AS concept_3 ON concept_3.concept_id = concept_ancestor_3.descendant_concept_id
   WHERE anon_19.descendants = 1
     AND (coalesce(concept_3.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_16 AS
  (SELECT anon_17.set_number AS set_number, anon_17.concept_id AS concept_id
   FROM
     (SELECT anon_18.set_number AS set_number, anon_18.excluded AS excluded, anon_18.concept_id AS concept_id
      FROM anon_18) AS anon_17
   GROUP BY anon_17.set_number, anon_17.concept_id
   HAVING max(anon_17.excluded) = 0),
     anon_24 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 964339, 1, 0, 0)) AS client_items (set_number,
                                            concept, descendants, excluded, mapped)),
     anon_23 AS
  (SELECT anon_24.set_number AS set_number, anon_24.excluded AS excluded, anon_24.mapped AS mapped,
          concept_4.concept_id AS concept_id
   FROM anon_24
   JOIN concept AS concept_4 ON concept_4.concept_id = anon_24.concept
   UNION ALL SELECT anon_24.set_number AS set_number, anon_24.excluded AS excluded, anon_24.mapped AS mapped,
                    concept_4.concept_id AS concept_id
   FROM anon_24
   JOIN concept_ancestor AS concept_ancestor_4 ON concept_ancestor_4.ancestor_concept_id = anon_24.concept
   JOIN concept AS concept_4 ON concept_4.concept_id = concept_ancestor_4.descendant_concept_id
   WHERE anon_24.descendants = 1
     AND (coalesce(concept_4.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_21 AS
  (SELECT anon_22.set_number AS set_number, anon_22.concept_id AS concept_id
   FROM
     (SELECT anon_23.set_number AS set_number, anon_23.excluded AS excluded, anon_23.concept_id AS concept_id
      FROM anon_23) AS anon_22
   GROUP BY anon_22.set_number, anon_22.concept_id
   HAVING max(anon_22.excluded) = 0),
     first_exposure AS
  (SELECT anon_2.person_id AS person_id, anon_2.exposure AS exposure, min(anon_2.start_date) AS index_date
   FROM
     (SELECT anon_3.person_id AS person_id, anon_4.concept_set AS exposure, anon_3.start_date AS start_date
      FROM
        (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
                drug_exposure_1.drug_concept_id AS concept
         FROM drug_exposure AS drug_exposure_1
         WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_3
      JOIN
        (SELECT 0 AS concept_set, anon_5.concept_id AS concept_id
         FROM
           (SELECT anon_6.concept_id AS concept_id
            FROM anon_6) AS anon_5
         UNION ALL SELECT 1 AS concept_set, anon_10.concept_id AS concept_id
         FROM
           (SELECT anon_11.concept_id AS concept_id
            FROM anon_11) AS anon_10
         UNION ALL SELECT 2 AS concept_set, anon_15.concept_id AS concept_id
         FROM
           (SELECT anon_16.concept_id AS concept_id
            FROM anon_16) AS anon_15
         UNION ALL SELECT 3 AS concept_set, anon_20.concept_id AS concept_id
         FROM
           (SELECT anon_21.concept_id AS concept_id
            FROM anon_21) AS anon_20) AS anon_4 ON anon_4.concept_id = anon_3.concept) AS anon_2
   GROUP BY anon_2.person_id, anon_2.exposure),
     period AS
  (SELECT anon_25.person_id AS person_id, min(anon_25.start_date) AS start_date, max(anon_25.end_date) AS end_date
   FROM
     (SELECT anon_26.person_id AS person_id, anon_26.start_date AS start_date, anon_26.end_date AS end_date,
             anon_26.opens AS opens,
             sum(anon_26.opens) OVER (PARTITION BY anon_26.person_id
                                      ORDER BY anon_26.start_date,
                                    anon_26.end_date NULLS LAST) AS era
      FROM
        (SELECT anon_27.person_id AS person_id, anon_27.start_date AS start_date, anon_27.end_date AS end_date,
                CASE
                    WHEN (anon_27.start_date <= max(anon_27.end_date) OVER (PARTITION BY anon_27.person_id
                                                                            ORDER BY anon_27.start_date,

                                                                          anon_27.end_date NULLS LAST ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) THEN 0 ELSE 1
                END AS opens
         FROM
           (SELECT anon_28.person_id AS person_id, anon_28.start_date AS start_date, anon_28.end_date AS end_date
            FROM
              (SELECT observation_period_1.person_id AS person_id, observation_period_1.observation_period_start_date AS start_date,
                      CASE
                          WHEN (observation_period_1.observation_period_end_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE observation_period_1.observation_period_end_date
                      END AS end_date
               FROM observation_period AS observation_period_1
               WHERE observation_period_1.observation_period_start_date <= observation_period_1.observation_period_end_date) AS anon_28
            WHERE anon_28.person_id IN
                (SELECT first_exposure.person_id
                 FROM first_exposure)) AS anon_27) AS anon_26) AS anon_25
   GROUP BY anon_25.person_id, anon_25.era),
     first_death AS
  (SELECT death_1.person_id AS person_id, min(death_1.death_date) AS date
   FROM death AS death_1
   WHERE death_1.death_date > CAST('1900-01-01' AS DATE)
     AND NOT (death_1.death_date >= CAST('2999-01-01' AS DATE)
              OR death_1.death_date = CAST('2099-12-31' AS DATE))
   GROUP BY death_1.person_id)
SELECT first_exposure.person_id, first_exposure.exposure, first_exposure.index_date, anon_1.year_of_birth,
       anon_1.gender_concept_id, datediff(first_exposure.index_date,
                                   period.start_date) AS days_before,
       datediff(period.end_date, first_exposure.index_date) AS days_after, datediff(first_death.date,

                                                                             first_exposure.index_date) AS death_day
FROM first_exposure
JOIN
  (SELECT person_1.person_id AS person_id,
          min(CASE
                  WHEN (person_1.year_of_birth BETWEEN 1850 AND 2999) THEN person_1.year_of_birth
              END) AS year_of_birth, max(person_1.gender_concept_id) AS gender_concept_id
   FROM person AS person_1
   GROUP BY person_1.person_id) AS anon_1 ON anon_1.person_id = first_exposure.person_id
LEFT OUTER JOIN period ON period.person_id = first_exposure.person_id
AND first_exposure.index_date BETWEEN period.start_date AND period.end_date
LEFT OUTER JOIN first_death ON first_death.person_id = first_exposure.person_id;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (0, 0, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
          condition_occurrence_1.condition_concept_id AS concept
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 40319772), (0, 81931)) AS client_sets (concept_set,
                                              concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (0, 0, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
          procedure_occurrence_1.procedure_concept_id AS concept
   FROM procedure_occurrence AS procedure_occurrence_1
   WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 40319772), (0, 81931)) AS client_sets (concept_set,
                                              concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (0, 0, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
          observation_1.observation_concept_id AS concept
   FROM observation AS observation_1
   WHERE observation_1.observation_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 40319772), (0, 81931)) AS client_sets (concept_set,
                                              concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day, CAST(0 AS BIGINT) AS value_concept
FROM (
      VALUES (0, 0, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
          condition_occurrence_1.condition_concept_id AS concept
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 40319772), (0, 81931)) AS client_sets (concept_set,
                                              concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day, CAST(0 AS BIGINT) AS value_concept
FROM (
      VALUES (0, 0, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
          procedure_occurrence_1.procedure_concept_id AS concept
   FROM procedure_occurrence AS procedure_occurrence_1
   WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 40319772), (0, 81931)) AS client_sets (concept_set,
                                              concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day,
                CAST(coalesce(anon_1.value_concept, 0) AS BIGINT) AS value_concept
FROM (
      VALUES (0, 0, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
          observation_1.observation_concept_id AS concept, observation_1.value_as_concept_id AS value_concept
   FROM observation AS observation_1
   WHERE observation_1.observation_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 40319772), (0, 81931)) AS client_sets (concept_set,
                                              concept_id) ON client_sets.concept_id = anon_1.concept;

-- When the data end, if an observation period ends on a placeholder such as 9999-12-31.
SELECT max(cdm_source_1.source_release_date) AS day
FROM cdm_source AS cdm_source_1
WHERE NOT (cdm_source_1.source_release_date >= CAST('2999-01-01' AS DATE)
           OR cdm_source_1.source_release_date = CAST('2099-12-31' AS DATE));

-- When the data end, if an observation period ends on a placeholder such as 9999-12-31.
SELECT max(observation_period_1.observation_period_end_date) AS day
FROM observation_period AS observation_period_1
WHERE NOT (observation_period_1.observation_period_end_date >= CAST('2999-01-01' AS DATE)
           OR observation_period_1.observation_period_end_date = CAST('2099-12-31' AS DATE));

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
          condition_occurrence_1.condition_concept_id AS concept
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 192671), (1, 2000900001), (2, 2000900002), (3, 2000900003), (4,
                                                                              2000900004), (5,
                                                                                            2000900005), (6,
                                                                                                          2000900006), (7,
                                                                                                                        2000900007), (8,
                                                                                                                                      2000900008), (9,
                                                                                                                                                    2000900009), (10,
                                                                                                                                                                  2000900010)) AS client_sets (concept_set,

                                                                                                                                                                                     concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
          drug_exposure_1.drug_concept_id AS concept
   FROM drug_exposure AS drug_exposure_1
   WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 2000900001), (2, 2000900002), (3, 2000900003), (4, 2000900004), (5,
                                                                                  2000900005), (6,
                                                                                                2000900006), (7,
                                                                                                              2000900007), (8,
                                                                                                                            2000900008), (9,
                                                                                                                                          2000900009), (10,
                                                                                                                                                        2000900010)) AS client_sets (concept_set,

                                                                                                                                                                           concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
          procedure_occurrence_1.procedure_concept_id AS concept
   FROM procedure_occurrence AS procedure_occurrence_1
   WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 192671), (1, 2000900001), (2, 2000900002), (3, 2000900003), (4,
                                                                              2000900004), (5,
                                                                                            2000900005), (6,
                                                                                                          2000900006), (7,
                                                                                                                        2000900007), (8,
                                                                                                                                      2000900008), (9,
                                                                                                                                                    2000900009), (10,
                                                                                                                                                                  2000900010)) AS client_sets (concept_set,

                                                                                                                                                                                     concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_date AS start_date,
          measurement_1.measurement_concept_id AS concept
   FROM measurement AS measurement_1
   WHERE measurement_1.measurement_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 2000900001), (2, 2000900002), (3, 2000900003), (4, 2000900004), (5,
                                                                                  2000900005), (6,
                                                                                                2000900006), (7,
                                                                                                              2000900007), (8,
                                                                                                                            2000900008), (9,
                                                                                                                                          2000900009), (10,
                                                                                                                                                        2000900010)) AS client_sets (concept_set,

                                                                                                                                                                           concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
          observation_1.observation_concept_id AS concept
   FROM observation AS observation_1
   WHERE observation_1.observation_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 192671), (1, 2000900001), (2, 2000900002), (3, 2000900003), (4,
                                                                              2000900004), (5,
                                                                                            2000900005), (6,
                                                                                                          2000900006), (7,
                                                                                                                        2000900007), (8,
                                                                                                                                      2000900008), (9,
                                                                                                                                                    2000900009), (10,
                                                                                                                                                                  2000900010)) AS client_sets (concept_set,

                                                                                                                                                                                     concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records of the indication, the outcomes and the subgroups' histories.
SELECT client_cohort.row_id, client_sets.concept_set,
       min(datediff(anon_1.start_date, client_cohort.index_date)) AS first_day, max(datediff(anon_1.start_date,

                                                                                      client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_exposure_start_date AS start_date,
          device_exposure_1.device_concept_id AS concept
   FROM device_exposure AS device_exposure_1
   WHERE device_exposure_1.device_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 2000900001), (2, 2000900002), (3, 2000900003), (4, 2000900004), (5,
                                                                                  2000900005), (6,
                                                                                                2000900006), (7,
                                                                                                              2000900007), (8,
                                                                                                                            2000900008), (9,
                                                                                                                                          2000900009), (10,
                                                                                                                                                        2000900010)) AS client_sets (concept_set,

                                                                                                                                                                           concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set,
         CASE
             WHEN (datediff(anon_1.start_date,
                     client_cohort.index_date) < 1) THEN 0 ELSE 1
         END;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day, CAST(0 AS BIGINT) AS value_concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
          condition_occurrence_1.condition_concept_id AS concept
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 192671), (1, 2000900001), (2, 2000900002), (3, 2000900003), (4,
                                                                              2000900004), (5,
                                                                                            2000900005), (6,
                                                                                                          2000900006), (7,
                                                                                                                        2000900007), (8,
                                                                                                                                      2000900008), (9,
                                                                                                                                                    2000900009), (10,
                                                                                                                                                                  2000900010)) AS client_sets (concept_set,

                                                                                                                                                                                     concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day, CAST(0 AS BIGINT) AS value_concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
          drug_exposure_1.drug_concept_id AS concept
   FROM drug_exposure AS drug_exposure_1
   WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 2000900001), (2, 2000900002), (3, 2000900003), (4, 2000900004), (5,
                                                                                  2000900005), (6,
                                                                                                2000900006), (7,
                                                                                                              2000900007), (8,
                                                                                                                            2000900008), (9,
                                                                                                                                          2000900009), (10,
                                                                                                                                                        2000900010)) AS client_sets (concept_set,

                                                                                                                                                                           concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day, CAST(0 AS BIGINT) AS value_concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
          procedure_occurrence_1.procedure_concept_id AS concept
   FROM procedure_occurrence AS procedure_occurrence_1
   WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 192671), (1, 2000900001), (2, 2000900002), (3, 2000900003), (4,
                                                                              2000900004), (5,
                                                                                            2000900005), (6,
                                                                                                          2000900006), (7,
                                                                                                                        2000900007), (8,
                                                                                                                                      2000900008), (9,
                                                                                                                                                    2000900009), (10,
                                                                                                                                                                  2000900010)) AS client_sets (concept_set,

                                                                                                                                                                                     concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day,
                CAST(coalesce(anon_1.value_concept, 0) AS BIGINT) AS value_concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_date AS start_date,
          measurement_1.measurement_concept_id AS concept, measurement_1.value_as_concept_id AS value_concept
   FROM measurement AS measurement_1
   WHERE measurement_1.measurement_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 2000900001), (2, 2000900002), (3, 2000900003), (4, 2000900004), (5,
                                                                                  2000900005), (6,
                                                                                                2000900006), (7,
                                                                                                              2000900007), (8,
                                                                                                                            2000900008), (9,
                                                                                                                                          2000900009), (10,
                                                                                                                                                        2000900010)) AS client_sets (concept_set,

                                                                                                                                                                           concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day,
                CAST(coalesce(anon_1.value_concept, 0) AS BIGINT) AS value_concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
          observation_1.observation_concept_id AS concept, observation_1.value_as_concept_id AS value_concept
   FROM observation AS observation_1
   WHERE observation_1.observation_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (0, 192671), (1, 2000900001), (2, 2000900002), (3, 2000900003), (4,
                                                                              2000900004), (5,
                                                                                            2000900005), (6,
                                                                                                          2000900006), (7,
                                                                                                                        2000900007), (8,
                                                                                                                                      2000900008), (9,
                                                                                                                                                    2000900009), (10,
                                                                                                                                                                  2000900010)) AS client_sets (concept_set,

                                                                                                                                                                                     concept_id) ON client_sets.concept_id = anon_1.concept;

-- The days of the records that together make up a code, if one maps to several concepts.
SELECT DISTINCT client_cohort.row_id, client_sets.concept_set,
                datediff(CASE
                             WHEN (anon_1.start_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE anon_1.start_date
                         END, client_cohort.index_date) AS day, CAST(0 AS BIGINT) AS value_concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_exposure_start_date AS start_date,
          device_exposure_1.device_concept_id AS concept
   FROM device_exposure AS device_exposure_1
   WHERE device_exposure_1.device_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 2000900001), (2, 2000900002), (3, 2000900003), (4, 2000900004), (5,
                                                                                  2000900005), (6,
                                                                                                2000900006), (7,
                                                                                                              2000900007), (8,
                                                                                                                            2000900008), (9,
                                                                                                                                          2000900009), (10,
                                                                                                                                                        2000900010)) AS client_sets (concept_set,

                                                                                                                                                                           concept_id) ON client_sets.concept_id = anon_1.concept;

-- Whether a table has any row.
SELECT condition_occurrence_1.person_id
FROM condition_occurrence AS condition_occurrence_1
LIMIT 1;

-- Whether a table has any row.
SELECT drug_exposure_1.person_id
FROM drug_exposure AS drug_exposure_1
LIMIT 1;

-- Whether a table has any row.
SELECT procedure_occurrence_1.person_id
FROM procedure_occurrence AS procedure_occurrence_1
LIMIT 1;

-- Whether a table has any row.
SELECT measurement_1.person_id
FROM measurement AS measurement_1
LIMIT 1;

-- Whether a table has any row.
SELECT observation_1.person_id
FROM observation AS observation_1
LIMIT 1;

-- Whether a table has any row.
SELECT device_exposure_1.person_id
FROM device_exposure AS device_exposure_1
LIMIT 1;

-- Whether a table has any row.
SELECT visit_occurrence_1.person_id
FROM visit_occurrence AS visit_occurrence_1
LIMIT 1;

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date
   FROM drug_exposure AS drug_exposure_1
   WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date
   FROM procedure_occurrence AS procedure_occurrence_1
   WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_date AS start_date
   FROM measurement AS measurement_1
   WHERE measurement_1.measurement_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date
   FROM observation AS observation_1
   WHERE observation_1.observation_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_exposure_start_date AS start_date
   FROM device_exposure AS device_exposure_1
   WHERE device_exposure_1.device_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The days with any record after the index. Those of a sample show whether observation ends at
-- the last record. If it does, everyone's are read.
SELECT client_cohort.row_id, min(datediff(anon_1.start_date,
                                   client_cohort.index_date)) AS first_day,
       max(datediff(anon_1.start_date, client_cohort.index_date)) AS last_day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT visit_occurrence_1.person_id AS person_id, visit_occurrence_1.visit_start_date AS start_date
   FROM visit_occurrence AS visit_occurrence_1
   WHERE visit_occurrence_1.visit_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date > client_cohort.index_date
  AND NOT (anon_1.start_date >= CAST('2999-01-01' AS DATE)
           OR anon_1.start_date = CAST('2099-12-31' AS DATE))
GROUP BY client_cohort.row_id,
         datediff(anon_1.start_date, client_cohort.index_date) - mod(datediff(anon_1.start_date,

                                                                       client_cohort.index_date),
                                                                   365);

-- The descendants of some concepts.
SELECT concept_ancestor_1.ancestor_concept_id, concept_ancestor_1.descendant_concept_id
FROM concept_ancestor AS concept_ancestor_1
WHERE (concept_ancestor_1.ancestor_concept_id IN (964339, 1101898, 1305058, 1777087));

-- The covariates from CONDITION_OCCURRENCE.
SELECT client_cohort.row_id, anon_1.concept,
       coalesce(max(datediff(anon_1.start_date,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
          condition_occurrence_1.condition_concept_id AS concept
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept;

-- The groups, or the ingredients, of some concepts.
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

-- The covariates from DRUG_EXPOSURE.
SELECT client_cohort.row_id, anon_1.concept,
       coalesce(max(datediff(anon_1.start_date,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
          drug_exposure_1.drug_concept_id AS concept
   FROM drug_exposure AS drug_exposure_1
   WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept;

-- The groups, or the ingredients, of some concepts.
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Drug'
  AND concept_1.concept_class_id = 'Ingredient'
  AND concept_1.standard_concept = 'S';

-- The groups, or the ingredients, of some concepts.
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

-- The covariates from PROCEDURE_OCCURRENCE.
SELECT client_cohort.row_id, anon_1.concept,
       coalesce(max(datediff(anon_1.start_date,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
          procedure_occurrence_1.procedure_concept_id AS concept
   FROM procedure_occurrence AS procedure_occurrence_1
   WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept;

-- The groups, or the ingredients, of some concepts.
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

-- The covariates from DEVICE_EXPOSURE.
SELECT client_cohort.row_id, anon_1.concept,
       coalesce(max(datediff(anon_1.start_date,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_exposure_start_date AS start_date,
          device_exposure_1.device_concept_id AS concept
   FROM device_exposure AS device_exposure_1
   WHERE device_exposure_1.device_exposure_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept;

-- The groups, or the ingredients, of some concepts.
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

-- The covariates from MEASUREMENT.
SELECT client_cohort.row_id, anon_1.concept,
       CASE WHEN (anon_1.range_low IS NULL
                  OR anon_1.range_high IS NULL) THEN 0 WHEN (anon_1.value < anon_1.range_low) THEN 1 WHEN (anon_1.value > anon_1.range_high) THEN 3 ELSE 2
       END AS range_group, coalesce(anon_1.value_concept, 0) AS value_concept,
       coalesce(anon_1.unit, 0) AS unit,
       coalesce(max(datediff(anon_1.start_date,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year,
       coalesce(max(CASE
                        WHEN (abs(CAST(anon_1.value AS DOUBLE)) < CAST(1e+30 AS DOUBLE)) THEN (CAST(datediff(anon_1.start_date,

                                                                                                      client_cohort.index_date) AS BIGINT) * 4294967296 + CAST(sign(CAST(anon_1.value AS DOUBLE)) * floor(ln(1 + abs(CAST(anon_1.value AS DOUBLE)) * CAST(1000000.0 AS DOUBLE)) * CAST(10000000.0 AS DOUBLE)) AS BIGINT) + 2147483648) * 8 + CASE
                                                                                                                                                                                                                                                                                                                                                 WHEN (anon_1.operator = 4171756) THEN 0
                                                                                                                                                                                                                                                                                                                                                 WHEN (anon_1.operator = 4171754) THEN 1
                                                                                                                                                                                                                                                                                                                                                 WHEN (anon_1.operator = 4171755) THEN 3
                                                                                                                                                                                                                                                                                                                                                 WHEN (anon_1.operator = 4172704) THEN 4
                                                                                                                                                                                                                                                                                                                                                 ELSE 2
                                                                                                                                                                                                                                                                                                                                             END
                    END), -4611686018427387904) AS last_value
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_date AS start_date,
          measurement_1.measurement_concept_id AS concept, measurement_1.value_as_number AS value,
          measurement_1.range_low AS range_low, measurement_1.range_high AS range_high,
          measurement_1.unit_concept_id AS unit, measurement_1.operator_concept_id AS
   operator,
          measurement_1.value_as_concept_id AS value_concept
   FROM measurement AS measurement_1
   WHERE measurement_1.measurement_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept,
         CASE
             WHEN (anon_1.range_low IS NULL
                   OR anon_1.range_high IS NULL) THEN 0 WHEN (anon_1.value < anon_1.range_low) THEN 1 WHEN (anon_1.value > anon_1.range_high) THEN 3 ELSE 2
         END, coalesce(anon_1.value_concept, 0), coalesce(anon_1.unit,
                                                   0);

-- The groups, or the ingredients, of some concepts.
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

-- The covariates from OBSERVATION.
SELECT client_cohort.row_id, anon_1.concept, coalesce(anon_1.value_concept,
                                               0) AS value_concept,
       coalesce(anon_1.unit, 0) AS unit,
       coalesce(max(datediff(anon_1.start_date,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year,
       coalesce(max(CASE
                        WHEN (abs(CAST(anon_1.value AS DOUBLE)) < CAST(1e+30 AS DOUBLE)) THEN (CAST(datediff(anon_1.start_date,

                                                                                                      client_cohort.index_date) AS BIGINT) * 4294967296 + CAST(sign(CAST(anon_1.value AS DOUBLE)) * floor(ln(1 + abs(CAST(anon_1.value AS DOUBLE)) * CAST(1000000.0 AS DOUBLE)) * CAST(10000000.0 AS DOUBLE)) AS BIGINT) + 2147483648) * 8 + 2
                    END), -4611686018427387904) AS last_value
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
          observation_1.observation_concept_id AS concept, observation_1.value_as_number AS value,
          observation_1.unit_concept_id AS unit, observation_1.value_as_concept_id AS value_concept
   FROM observation AS observation_1
   WHERE observation_1.observation_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept, coalesce(anon_1.value_concept,
                                                 0),
         coalesce(anon_1.unit, 0);

-- The groups, or the ingredients, of some concepts.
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

-- The covariates from VISIT_OCCURRENCE.
SELECT client_cohort.row_id, anon_1.concept,
       coalesce(max(datediff(CASE
                                 WHEN (anon_1.end_date >= client_cohort.index_date
                                       AND datediff(anon_1.start_date,
                                             client_cohort.index_date) >= -365) THEN client_cohort.index_date ELSE anon_1.start_date
                             END,
                      client_cohort.index_date)), -1073741824) AS last_start,
       coalesce(max(CASE
                        WHEN (datediff(anon_1.start_date,
                                client_cohort.index_date) < 0) THEN datediff(anon_1.start_date,

                                                                      client_cohort.index_date)
                    END), -1073741824) AS last_before,
       count(DISTINCT datediff(anon_1.start_date,
                        client_cohort.index_date)) FILTER (
                                                           WHERE datediff(anon_1.start_date,

                                                                   client_cohort.index_date) BETWEEN -365 AND -1) AS days_last_year
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT visit_occurrence_1.person_id AS person_id, visit_occurrence_1.visit_start_date AS start_date,
          visit_occurrence_1.visit_concept_id AS concept, visit_occurrence_1.visit_end_date AS end_date
   FROM visit_occurrence AS visit_occurrence_1
   WHERE visit_occurrence_1.visit_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
WHERE anon_1.start_date <= client_cohort.index_date
  AND anon_1.concept != 0
GROUP BY client_cohort.row_id, anon_1.concept;

-- The groups, or the ingredients, of some concepts.
SELECT concept_1.concept_id, concept_1.concept_id AS group_id
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1))
  AND concept_1.domain_id = 'Visit'
UNION
SELECT concept_ancestor_1.descendant_concept_id, concept_1.concept_id AS group_id
FROM concept_ancestor AS concept_ancestor_1
JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.ancestor_concept_id
WHERE (concept_ancestor_1.descendant_concept_id IN (1))
  AND concept_1.domain_id = 'Visit';

-- Age and sex and, if they are covariates, race, ethnicity and the length of history.
SELECT client_cohort.row_id, anon_1.year_of_birth, anon_1.gender_concept_id, anon_1.race_concept_id,
       anon_1.ethnicity_concept_id, datediff(client_cohort.index_date,
                                      anon_2.start_date) AS days_of_history
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT person_1.person_id AS person_id,
          min(CASE
                  WHEN (person_1.year_of_birth BETWEEN 1850 AND 2999) THEN person_1.year_of_birth
              END) AS year_of_birth, max(person_1.gender_concept_id) AS gender_concept_id,
          max(person_1.race_concept_id) AS race_concept_id, max(person_1.ethnicity_concept_id) AS ethnicity_concept_id
   FROM person AS person_1
   GROUP BY person_1.person_id) AS anon_1 ON anon_1.person_id = client_cohort.person_id
LEFT OUTER JOIN
  (SELECT anon_3.person_id AS person_id, min(anon_3.start_date) AS start_date
   FROM
     (SELECT observation_period_1.person_id AS person_id, observation_period_1.observation_period_start_date AS start_date,
             CASE
                 WHEN (observation_period_1.observation_period_end_date > CAST('9999-12-31' AS DATE)) THEN CAST('9999-12-31' AS DATE) ELSE observation_period_1.observation_period_end_date
             END AS end_date
      FROM observation_period AS observation_period_1
      WHERE observation_period_1.observation_period_start_date <= observation_period_1.observation_period_end_date) AS anon_3
   GROUP BY anon_3.person_id) AS anon_2 ON anon_2.person_id = client_cohort.person_id;

-- The names and domains of some concepts.
SELECT concept_1.concept_id, concept_1.concept_name, concept_1.domain_id, concept_1.vocabulary_id,
       concept_1.concept_class_id, concept_1.standard_concept, concept_1.concept_code
FROM concept AS concept_1
WHERE (concept_1.concept_id IN (1));

-- The vocabulary's version.
SELECT max(vocabulary_1.vocabulary_version) AS version
FROM vocabulary AS vocabulary_1
WHERE vocabulary_1.vocabulary_id = 'None';
