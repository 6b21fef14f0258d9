-- First-line DMARDs in psoriatic arthritis, for postgresql

-- Every statement only reads. A run also lists the CDM's tables and columns in the catalog, and
-- asks some tables for one row. Written without a database, this differs from a run in two ways.
-- A run looks each concept set up first, mapping non-standard ids, and sends the ids where a
-- subquery stands here. And it searches the tables of the concepts' own domains; here an exposure
-- is taken for a drug and a study's other sets for conditions, and a cohort's sets are looked for
-- in six tables, unless a set names its domain.

-- The tables named client_... are sent with the statement that uses them, and are never stored.
-- One example row stands for each here, and the id 1 for the concepts that a run has found.

-- The listed concepts, to check them.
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

-- What non-standard ones map to.
SELECT anon_1.concept_id_1 AS source_id, anon_1.concept_id_2 AS concept_id, concept_1.concept_name,
       concept_1.domain_id, concept_1.vocabulary_id, concept_1.concept_class_id,
       concept_1.standard_concept, concept_1.concept_code
FROM
  (SELECT concept_relationship_1.concept_id_1 AS concept_id_1, concept_relationship_1.concept_id_2 AS concept_id_2
   FROM concept_relationship AS concept_relationship_1
   WHERE concept_relationship_1.relationship_id = 'Maps to'
     AND (coalesce(concept_relationship_1.invalid_reason, '') NOT IN ('D', 'U'))) AS anon_1
LEFT OUTER JOIN concept AS concept_1 ON concept_1.concept_id = anon_1.concept_id_2
WHERE (anon_1.concept_id_1 IN (81931, 192671, 964339, 1101898, 1305058, 1777087, 40319772,
                               2000900001, 2000900002, 2000900003, 2000900004, 2000900005,
                               2000900006, 2000900007, 2000900008, 2000900009, 2000900010))
  AND (concept_1.standard_concept = 'S'
       OR concept_1.concept_id IS NULL)
  AND anon_1.concept_id_2 != 0;

-- Each person's first record of each exposure (0 is methotrexate, 1 is sulfasalazine, 2 is
-- leflunomide, 3 is hydroxychloroquine). The client applies the population's rules to these rows,
-- and counts attrition.
WITH anon_6 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 1305058, 1, 0, 0)) AS client_items (set_number,
                                             concept, descendants, excluded, mapped)),
     anon_5 AS
  (SELECT anon_6.set_number AS set_number, anon_6.excluded AS excluded, anon_6.mapped AS mapped,
          concept_1.concept_id AS concept_id
   FROM anon_6
   JOIN concept AS concept_1 ON concept_1.concept_id = anon_6.concept
   UNION ALL SELECT anon_6.set_number AS set_number, anon_6.excluded AS excluded, anon_6.mapped AS mapped,
                    concept_1.concept_id AS concept_id
   FROM anon_6
   JOIN concept_ancestor AS concept_ancestor_1 ON concept_ancestor_1.ancestor_concept_id = anon_6.concept
   JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.descendant_concept_id
   WHERE anon_6.descendants = 1
     AND (coalesce(concept_1.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_3 AS
  (SELECT anon_4.set_number AS set_number, anon_4.concept_id AS concept_id
   FROM
     (SELECT anon_5.set_number AS set_number, anon_5.excluded AS excluded, anon_5.concept_id AS concept_id
      FROM anon_5) AS anon_4
   GROUP BY anon_4.set_number, anon_4.concept_id
   HAVING max(anon_4.excluded) = 0),
     anon_11 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 964339, 1, 0, 0)) AS client_items (set_number,
                                            concept, descendants, excluded, mapped)),
     anon_10 AS
  (SELECT anon_11.set_number AS set_number, anon_11.excluded AS excluded, anon_11.mapped AS mapped,
          concept_2.concept_id AS concept_id
   FROM anon_11
   JOIN concept AS concept_2 ON concept_2.concept_id = anon_11.concept
   UNION ALL SELECT anon_11.set_number AS set_number, anon_11.excluded AS excluded, anon_11.mapped AS mapped,
                    concept_2.concept_id AS concept_id
   FROM anon_11
   JOIN concept_ancestor AS concept_ancestor_2 ON concept_ancestor_2.ancestor_concept_id = anon_11.concept
   JOIN concept AS concept_2 ON concept_2.concept_id = concept_ancestor_2.descendant_concept_id
   WHERE anon_11.descendants = 1
     AND (coalesce(concept_2.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_8 AS
  (SELECT anon_9.set_number AS set_number, anon_9.concept_id AS concept_id
   FROM
     (SELECT anon_10.set_number AS set_number, anon_10.excluded AS excluded, anon_10.concept_id AS concept_id
      FROM anon_10) AS anon_9
   GROUP BY anon_9.set_number, anon_9.concept_id
   HAVING max(anon_9.excluded) = 0),
     anon_16 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 1101898, 1, 0, 0)) AS client_items (set_number,
                                             concept, descendants, excluded, mapped)),
     anon_15 AS
  (SELECT anon_16.set_number AS set_number, anon_16.excluded AS excluded, anon_16.mapped AS mapped,
          concept_3.concept_id AS concept_id
   FROM anon_16
   JOIN concept AS concept_3 ON concept_3.concept_id = anon_16.concept
   UNION ALL SELECT anon_16.set_number AS set_number, anon_16.excluded AS excluded, anon_16.mapped AS mapped,
                    concept_3.concept_id AS concept_id
   FROM anon_16
   JOIN concept_ancestor AS concept_ancestor_3 ON concept_ancestor_3.ancestor_concept_id = anon_16.concept
   JOIN concept AS concept_3 ON concept_3.concept_id = concept_ancestor_3.descendant_concept_id
   WHERE anon_16.descendants = 1
     AND (coalesce(concept_3.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_13 AS
  (SELECT anon_14.set_number AS set_number, anon_14.concept_id AS concept_id
   FROM
     (SELECT anon_15.set_number AS set_number, anon_15.excluded AS excluded, anon_15.concept_id AS concept_id
      FROM anon_15) AS anon_14
   GROUP BY anon_14.set_number, anon_14.concept_id
   HAVING max(anon_14.excluded) = 0),
     anon_21 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 1777087, 1, 0, 0)) AS client_items (set_number,
                                             concept, descendants, excluded, mapped)),
     anon_20 AS
  (SELECT anon_21.set_number AS set_number, anon_21.excluded AS excluded, anon_21.mapped AS mapped,
          concept_4.concept_id AS concept_id
   FROM anon_21
   JOIN concept AS concept_4 ON concept_4.concept_id = anon_21.concept
   UNION ALL SELECT anon_21.set_number AS set_number, anon_21.excluded AS excluded, anon_21.mapped AS mapped,
                    concept_4.concept_id AS concept_id
   FROM anon_21
   JOIN concept_ancestor AS concept_ancestor_4 ON concept_ancestor_4.ancestor_concept_id = anon_21.concept
   JOIN concept AS concept_4 ON concept_4.concept_id = concept_ancestor_4.descendant_concept_id
   WHERE anon_21.descendants = 1
     AND (coalesce(concept_4.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_18 AS
  (SELECT anon_19.set_number AS set_number, anon_19.concept_id AS concept_id
   FROM
     (SELECT anon_20.set_number AS set_number, anon_20.excluded AS excluded, anon_20.concept_id AS concept_id
      FROM anon_20) AS anon_19
   GROUP BY anon_19.set_number, anon_19.concept_id
   HAVING max(anon_19.excluded) = 0),
     first_exposure AS
  (SELECT anon_2.person_id AS person_id, 0 AS exposure, min(anon_2.start_date) AS index_date
   FROM
     (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
             drug_exposure_1.drug_concept_id AS concept
      FROM drug_exposure AS drug_exposure_1
      WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL
        AND drug_exposure_1.drug_concept_id IN
          (SELECT anon_3.concept_id
           FROM anon_3)) AS anon_2
   GROUP BY anon_2.person_id
   UNION ALL SELECT anon_7.person_id AS person_id, 1 AS exposure, min(anon_7.start_date) AS index_date
   FROM
     (SELECT drug_exposure_2.person_id AS person_id, drug_exposure_2.drug_exposure_start_date AS start_date,
             drug_exposure_2.drug_concept_id AS concept
      FROM drug_exposure AS drug_exposure_2
      WHERE drug_exposure_2.drug_exposure_start_date IS NOT NULL
        AND drug_exposure_2.drug_concept_id IN
          (SELECT anon_8.concept_id
           FROM anon_8)) AS anon_7
   GROUP BY anon_7.person_id
   UNION ALL SELECT anon_12.person_id AS person_id, 2 AS exposure, min(anon_12.start_date) AS index_date
   FROM
     (SELECT drug_exposure_3.person_id AS person_id, drug_exposure_3.drug_exposure_start_date AS start_date,
             drug_exposure_3.drug_concept_id AS concept
      FROM drug_exposure AS drug_exposure_3
      WHERE drug_exposure_3.drug_exposure_start_date IS NOT NULL
        AND drug_exposure_3.drug_concept_id IN
          (SELECT anon_13.concept_id
           FROM anon_13)) AS anon_12
   GROUP BY anon_12.person_id
   UNION ALL SELECT anon_17.person_id AS person_id, 3 AS exposure, min(anon_17.start_date) AS index_date
   FROM
     (SELECT drug_exposure_4.person_id AS person_id, drug_exposure_4.drug_exposure_start_date AS start_date,
             drug_exposure_4.drug_concept_id AS concept
      FROM drug_exposure AS drug_exposure_4
      WHERE drug_exposure_4.drug_exposure_start_date IS NOT NULL
        AND drug_exposure_4.drug_concept_id IN
          (SELECT anon_18.concept_id
           FROM anon_18)) AS anon_17
   GROUP BY anon_17.person_id),
     period AS
  (SELECT anon_22.person_id AS person_id, min(anon_22.start_date) AS start_date, max(anon_22.end_date) AS end_date
   FROM
     (SELECT anon_23.person_id AS person_id, anon_23.start_date AS start_date, anon_23.end_date AS end_date,
             anon_23.opens AS opens,
             sum(anon_23.opens) OVER (PARTITION BY anon_23.person_id
                                      ORDER BY anon_23.start_date,
                                    anon_23.end_date NULLS LAST) AS era
      FROM
        (SELECT anon_24.person_id AS person_id, anon_24.start_date AS start_date, anon_24.end_date AS end_date,
                CASE
                    WHEN (anon_24.start_date <= max(anon_24.end_date) OVER (PARTITION BY anon_24.person_id
                                                                            ORDER BY anon_24.start_date,

                                                                          anon_24.end_date NULLS LAST ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) THEN 0 ELSE 1
                END AS opens
         FROM
           (SELECT anon_25.person_id AS person_id, anon_25.start_date AS start_date, anon_25.end_date AS end_date
            FROM
              (SELECT observation_period_1.person_id AS person_id, observation_period_1.observation_period_start_date AS start_date,
                      CASE
                          WHEN (observation_period_1.observation_period_end_date > '9999-12-31') THEN '9999-12-31' ELSE observation_period_1.observation_period_end_date
                      END AS end_date
               FROM observation_period AS observation_period_1
               WHERE observation_period_1.observation_period_start_date <= observation_period_1.observation_period_end_date) AS anon_25
            WHERE anon_25.person_id IN
                (SELECT first_exposure.person_id
                 FROM first_exposure)) AS anon_24) AS anon_23) AS anon_22
   GROUP BY anon_22.person_id, anon_22.era),
     first_death AS
  (SELECT death_1.person_id AS person_id, min(death_1.death_date) AS date
   FROM death AS death_1
   WHERE death_1.death_date > '1900-01-01'
     AND NOT (death_1.death_date >= '2999-01-01'
              OR death_1.death_date = '2099-12-31')
   GROUP BY death_1.person_id),
     anon_30 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 40319772, 1, 0, 0), (0, 81931, 1, 0, 0)) AS client_items (set_number,
                                                                   concept,
                                                                   descendants, excluded, mapped)),
     anon_29 AS
  (SELECT anon_30.set_number AS set_number, anon_30.excluded AS excluded, anon_30.mapped AS mapped,
          concept_5.concept_id AS concept_id
   FROM anon_30
   JOIN concept AS concept_5 ON concept_5.concept_id = anon_30.concept
   UNION ALL SELECT anon_30.set_number AS set_number, anon_30.excluded AS excluded, anon_30.mapped AS mapped,
                    concept_5.concept_id AS concept_id
   FROM anon_30
   JOIN concept_ancestor AS concept_ancestor_5 ON concept_ancestor_5.ancestor_concept_id = anon_30.concept
   JOIN concept AS concept_5 ON concept_5.concept_id = concept_ancestor_5.descendant_concept_id
   WHERE anon_30.descendants = 1
     AND (coalesce(concept_5.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_27 AS
  (SELECT anon_28.set_number AS set_number, anon_28.concept_id AS concept_id
   FROM
     (SELECT anon_29.set_number AS set_number, anon_29.excluded AS excluded, anon_29.concept_id AS concept_id
      FROM anon_29) AS anon_28
   GROUP BY anon_28.set_number, anon_28.concept_id
   HAVING max(anon_28.excluded) = 0),
     first_indication AS
  (SELECT anon_26.person_id AS person_id, min(anon_26.start_date) AS date
   FROM
     (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
             condition_occurrence_1.condition_concept_id AS concept
      FROM condition_occurrence AS condition_occurrence_1
      WHERE condition_occurrence_1.condition_start_date IS NOT NULL
        AND condition_occurrence_1.condition_concept_id IN
          (SELECT anon_27.concept_id
           FROM anon_27)) AS anon_26
   GROUP BY anon_26.person_id)
SELECT first_exposure.person_id, first_exposure.exposure, first_exposure.index_date, anon_1.year_of_birth,
       anon_1.gender_concept_id, (first_exposure.index_date - period.start_date) AS days_before,
       (period.end_date - first_exposure.index_date) AS days_after, (first_death.date - first_exposure.index_date) AS death_day,
       (first_indication.date - first_exposure.index_date) AS indication_day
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
LEFT OUTER JOIN first_death ON first_death.person_id = first_exposure.person_id
LEFT OUTER JOIN first_indication ON first_indication.person_id = first_exposure.person_id;

-- The exposures' descendants, which are kept out of the covariates.
SELECT concept_ancestor_1.descendant_concept_id
FROM concept_ancestor AS concept_ancestor_1
WHERE (concept_ancestor_1.ancestor_concept_id IN (964339, 1101898, 1305058, 1777087));

-- The concepts of the outcome gi_bleed.
WITH anon_4 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 192671, 1, 0, 0)) AS client_items (set_number,
                                            concept, descendants, excluded, mapped)),
     anon_3 AS
  (SELECT anon_4.set_number AS set_number, anon_4.excluded AS excluded, anon_4.mapped AS mapped,
          concept_1.concept_id AS concept_id
   FROM anon_4
   JOIN concept AS concept_1 ON concept_1.concept_id = anon_4.concept
   UNION ALL SELECT anon_4.set_number AS set_number, anon_4.excluded AS excluded, anon_4.mapped AS mapped,
                    concept_1.concept_id AS concept_id
   FROM anon_4
   JOIN concept_ancestor AS concept_ancestor_1 ON concept_ancestor_1.ancestor_concept_id = anon_4.concept
   JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.descendant_concept_id
   WHERE anon_4.descendants = 1
     AND (coalesce(concept_1.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_1 AS
  (SELECT anon_2.set_number AS set_number, anon_2.concept_id AS concept_id
   FROM
     (SELECT anon_3.set_number AS set_number, anon_3.excluded AS excluded, anon_3.concept_id AS concept_id
      FROM anon_3) AS anon_2
   GROUP BY anon_2.set_number, anon_2.concept_id
   HAVING max(anon_2.excluded) = 0)
SELECT anon_1.concept_id
FROM anon_1;

-- The concepts of the negative controls.
WITH anon_4 AS
  (SELECT client_items.set_number AS set_number, client_items.concept AS concept, client_items.descendants AS descendants,
          client_items.excluded AS excluded, client_items.mapped AS mapped
   FROM (
         VALUES (0, 2000900001, 1, 0, 0), (0, 2000900002, 1, 0, 0), (0, 2000900003, 1,
                                                                     0, 0), (0,
                                                                             2000900004, 1, 0,
                                                                             0), (0,
                                                                                  2000900005,
                                                                                  1,
                                                                                  0,
                                                                                  0), (0,
                                                                                       2000900006,
                                                                                       1,
                                                                                       0,
                                                                                       0), (0,
                                                                                            2000900007,
                                                                                            1,
                                                                                            0,
                                                                                            0), (0,
                                                                                                 2000900008,
                                                                                                 1,
                                                                                                 0,
                                                                                                 0), (0,
                                                                                                      2000900009,
                                                                                                      1,
                                                                                                      0,
                                                                                                      0), (0,
                                                                                                           2000900010,
                                                                                                           1,
                                                                                                           0,
                                                                                                           0)) AS client_items (set_number,

                                                                                                                     concept,
                                                                                                                     descendants,
                                                                                                                     excluded,
                                                                                                                     mapped)),
     anon_3 AS
  (SELECT anon_4.set_number AS set_number, anon_4.excluded AS excluded, anon_4.mapped AS mapped,
          concept_1.concept_id AS concept_id
   FROM anon_4
   JOIN concept AS concept_1 ON concept_1.concept_id = anon_4.concept
   UNION ALL SELECT anon_4.set_number AS set_number, anon_4.excluded AS excluded, anon_4.mapped AS mapped,
                    concept_1.concept_id AS concept_id
   FROM anon_4
   JOIN concept_ancestor AS concept_ancestor_1 ON concept_ancestor_1.ancestor_concept_id = anon_4.concept
   JOIN concept AS concept_1 ON concept_1.concept_id = concept_ancestor_1.descendant_concept_id
   WHERE anon_4.descendants = 1
     AND (coalesce(concept_1.invalid_reason, '') NOT IN ('D', 'U'))),
     anon_1 AS
  (SELECT anon_2.set_number AS set_number, anon_2.concept_id AS concept_id
   FROM
     (SELECT anon_3.set_number AS set_number, anon_3.excluded AS excluded, anon_3.concept_id AS concept_id
      FROM anon_3) AS anon_2
   GROUP BY anon_2.set_number, anon_2.concept_id
   HAVING max(anon_2.excluded) = 0)
SELECT anon_1.concept_id
FROM anon_1;

-- The first record of each outcome in the Condition domain.
SELECT client_cohort.row_id, client_sets.concept_set,
       min((anon_1.start_date - client_cohort.index_date)) AS day
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
          condition_occurrence_1.condition_concept_id AS concept
   FROM condition_occurrence AS condition_occurrence_1
   WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_1 ON anon_1.person_id = client_cohort.person_id
JOIN (
      VALUES (1, 1)) AS client_sets (concept_set,
                           concept_id) ON client_sets.concept_id = anon_1.concept
GROUP BY client_cohort.row_id, client_sets.concept_set;

-- Condition covariates.
SELECT client_cohort.row_id, anon_1.concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN LATERAL
  (SELECT anon_2.concept AS concept
   FROM
     (SELECT condition_occurrence_1.person_id AS person_id, condition_occurrence_1.condition_start_date AS start_date,
             condition_occurrence_1.condition_concept_id AS concept
      FROM condition_occurrence AS condition_occurrence_1
      WHERE condition_occurrence_1.condition_start_date IS NOT NULL) AS anon_2
   WHERE anon_2.person_id = client_cohort.person_id
     AND anon_2.start_date <= client_cohort.index_date
     AND anon_2.concept != 0
   GROUP BY anon_2.concept) AS anon_1 ON true;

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
SELECT client_cohort.row_id, anon_1.concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN LATERAL
  (SELECT anon_2.concept AS concept
   FROM
     (SELECT drug_exposure_1.person_id AS person_id, drug_exposure_1.drug_exposure_start_date AS start_date,
             drug_exposure_1.drug_concept_id AS concept
      FROM drug_exposure AS drug_exposure_1
      WHERE drug_exposure_1.drug_exposure_start_date IS NOT NULL) AS anon_2
   WHERE anon_2.person_id = client_cohort.person_id
     AND anon_2.start_date <= client_cohort.index_date
     AND anon_2.concept != 0
   GROUP BY anon_2.concept) AS anon_1 ON true;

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
SELECT client_cohort.row_id, anon_1.concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN LATERAL
  (SELECT anon_2.concept AS concept
   FROM
     (SELECT procedure_occurrence_1.person_id AS person_id, procedure_occurrence_1.procedure_date AS start_date,
             procedure_occurrence_1.procedure_concept_id AS concept
      FROM procedure_occurrence AS procedure_occurrence_1
      WHERE procedure_occurrence_1.procedure_date IS NOT NULL) AS anon_2
   WHERE anon_2.person_id = client_cohort.person_id
     AND anon_2.start_date <= client_cohort.index_date
     AND anon_2.concept != 0
   GROUP BY anon_2.concept) AS anon_1 ON true;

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

-- Device covariates.
SELECT client_cohort.row_id, anon_1.concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN LATERAL
  (SELECT anon_2.concept AS concept
   FROM
     (SELECT device_exposure_1.person_id AS person_id, device_exposure_1.device_exposure_start_date AS start_date,
             device_exposure_1.device_concept_id AS concept
      FROM device_exposure AS device_exposure_1
      WHERE device_exposure_1.device_exposure_start_date IS NOT NULL) AS anon_2
   WHERE anon_2.person_id = client_cohort.person_id
     AND anon_2.start_date <= client_cohort.index_date
     AND anon_2.concept != 0
   GROUP BY anon_2.concept) AS anon_1 ON true;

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

-- Measurement covariates.
SELECT client_cohort.row_id, anon_1.concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN LATERAL
  (SELECT anon_2.concept AS concept
   FROM
     (SELECT measurement_1.person_id AS person_id, measurement_1.measurement_date AS start_date,
             measurement_1.measurement_concept_id AS concept
      FROM measurement AS measurement_1
      WHERE measurement_1.measurement_date IS NOT NULL) AS anon_2
   WHERE anon_2.person_id = client_cohort.person_id
     AND anon_2.start_date <= client_cohort.index_date
     AND anon_2.concept != 0
   GROUP BY anon_2.concept) AS anon_1 ON true;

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
SELECT client_cohort.row_id, anon_1.concept
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN LATERAL
  (SELECT anon_2.concept AS concept
   FROM
     (SELECT observation_1.person_id AS person_id, observation_1.observation_date AS start_date,
             observation_1.observation_concept_id AS concept
      FROM observation AS observation_1
      WHERE observation_1.observation_date IS NOT NULL) AS anon_2
   WHERE anon_2.person_id = client_cohort.person_id
     AND anon_2.start_date <= client_cohort.index_date
     AND anon_2.concept != 0
   GROUP BY anon_2.concept) AS anon_1 ON true;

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

-- Age and sex.
SELECT client_cohort.row_id, anon_1.year_of_birth, anon_1.gender_concept_id
FROM (
      VALUES (1, 1, DATE '2020-01-01')) AS client_cohort (row_id,
                                              person_id, index_date)
JOIN
  (SELECT person_1.person_id AS person_id,
          min(CASE
                  WHEN (person_1.year_of_birth BETWEEN 1850 AND 2999) THEN person_1.year_of_birth
              END) AS year_of_birth, max(person_1.gender_concept_id) AS gender_concept_id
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
